"""A command, its backend and the watchdog's inbox, all on a clock that only waiting moves."""

import heapq
import itertools
import math
import signal
from types import SimpleNamespace
from unittest.mock import Mock

from hermes_units.backends.worker import Worker
from hermes_units.core.job import Spent
from hermes_units.core.outcomes import Exit, Outside
from hermes_units.core.records import State
from hermes_units.core.settings import Settings
from hermes_units.progress.rules.judge import Judge
from hermes_units.watchdog import starting
from hermes_units.watchdog.deciding import Decider, StopSigns
from hermes_units.watchdog.tracker import WorkerTracker
from hermes_units.watchdog.watch import Watch

MAIN = 2**22 + 1  # No process has this number.


class Simulation:
    """A command that says hello at time 0. `history` has what the watchdog has done, with the times."""

    def __init__(self, **given):
        self.now, self.history = 0.0, []
        self._agenda, self._order = [], itertools.count()
        self.settings, self.state, self.spent = Settings(given), State(), Spent()
        self.backend, self.inbox, self.sources = Backend(self), Inbox(self), []
        self.reporter = Mock(state=self.state, **{"asked_extension.return_value": 0})
        self.reporter.launch.spec.settings = self.settings
        self.reporter.run_log.masker.text = str
        self.reporter.decided = self._decided
        self.tracker = None

    def run(self):
        started = starting.start(self.backend, self.inbox, self.reporter, self.settings, self.clock)
        if not isinstance(started, starting.Started):
            return started
        judge = Judge(self.settings, started.at)
        tracker = self.tracker or WorkerTracker(self.reporter, judge, None)
        decider = Decider(self.settings, judge, self.spent, self.backend.lateness)
        parts = self.backend, Tree(self.backend), self.inbox, self.reporter, tracker, decider, self.sources
        return Watch(*parts, self.clock).run(started)

    def clock(self):
        return self.now

    def at(self, moment, action, *args):
        heapq.heappush(self._agenda, (moment, next(self._order), action, args))

    def sleep(self, timeout):
        """Lets time pass until the next thing happens, and for at most `timeout`."""
        assert self.now < 100_000, "the loop does not end"
        until = self.now + max(timeout, 1e-4)  # Even a mere look takes some time.
        if self._agenda and self._agenda[0][0] <= until:
            until = self._agenda[0][0]
        self.now = max(self.now, until)
        while self._agenda and self._agenda[0][0] <= self.now:
            _, _, action, args = heapq.heappop(self._agenda)
            action(*args)

    def freeze(self, seconds):
        """The watchdog gets no CPU for this long."""
        self.now += seconds

    def did(self, what):
        self.history.append((what, self.now))

    def first(self, what):
        """When the watchdog first did that, to a hundredth of a second. None if it never did."""
        return next((round(moment, 2) for done, moment in self.history if done == what), None)

    @property
    def warnings(self):
        return [call.args[0] for call in self.reporter.warn.call_args_list]

    def _decided(self, verdict):
        self.state.verdict = verdict
        self.did("save verdict")


class Backend(Worker):
    def __init__(self, simulation):
        self._simulation = simulation
        self.alive, self.filters = {MAIN}, set()
        self.ignores_sigterm, self.ignores_sigkill = set(), set()
        self.death = self.ending = self.start_failure = self.deadline_error = None

    def exit(self, pid=MAIN, **how):
        if pid == MAIN and pid in self.alive:
            self.death = Exit(**how or {"code": 0})
        self.alive.discard(pid)

    def signal(self, pids, number):
        deaf = self.ignores_sigkill if number == signal.SIGKILL else self.ignores_sigterm
        for pid in set(pids) - deaf:
            self.exit(pid, signal=number)

    def end_from_outside(self, why):
        """As systemd does: the worker gets SIGTERM, and the watchdog nothing."""
        self.ending = why
        self.signal(self.alive, signal.SIGTERM)

    def start(self):
        pass

    def ping(self, status, allowance=None):
        raise AssertionError("the loop pings through the reporter")

    def has_failed_to_start(self):
        return self.start_failure

    def members(self):
        return sorted(self.alive)

    def terminate(self, *, unhealthy):
        self._simulation.did("terminate as unhealthy" if unhealthy else "terminate")
        self.signal(self.alive, signal.SIGTERM)

    def kill(self):
        self._simulation.did("kill")
        self.signal(self.alive, signal.SIGKILL)

    def outside(self, max_wait):
        return self.ending

    def collect(self):
        return self.death or Exit()

    def move_deadline(self, timeout):
        if self.deadline_error:
            raise OSError(self.deadline_error)
        self._simulation.did(f"move deadline to {timeout:g}")


class Tree:
    def __init__(self, backend):
        self._backend, self.members = backend, backend.members

    def begin_snapshot(self):
        return SimpleNamespace(processes=[], total=len(self.members()), wait=lambda timeout: None)

    def filters(self, known=()):
        return sorted(self._backend.filters & self._backend.alive)

    def is_any_running(self, pids):
        return False

    def terminate(self, pids):
        for pid in pids:
            self._backend._simulation.did(f"terminate {pid}")
        self._backend.signal(pids, signal.SIGTERM)


class Inbox:
    wake_fifo = exit = exec_error = signalled = request = None
    has_exited = given_up = kill_now = deadline_enforced = extension_asked = is_shutdown = False
    unconfined, reads, hello = (), 0, (MAIN, 0.0)

    def __init__(self, simulation):
        self._simulation, self._events = simulation, []
        self.after_wait = lambda: None

    def set(self, **news):
        """Returns an action for `Simulation.at`."""
        return lambda: vars(self).update(news)

    def output(self, *events):
        self.reads += 1
        self._events += events

    def wait(self, timeout):
        if not self._events and self.has_exited == self.has_just_exited():
            self._simulation.sleep(timeout)
        events, self._events, self.has_exited = self._events, [], self.has_just_exited()
        self.after_wait()
        return events, []

    def follow(self, pid, *, has_exited):
        self.has_exited = has_exited

    def has_just_exited(self):
        return MAIN not in self._simulation.backend.alive

    @property
    def must_stop(self):
        return bool(self.request or self.signalled or self.is_shutdown)

    def stop_signs(self, outside):
        return StopSigns(self.request, self.signalled, self.given_up, Outside.SHUTDOWN if self.is_shutdown else outside)


class SlowSource:
    """A source that is sampled only when a verdict is near. `read` gives its events, `takes` seconds later."""

    due, as_of = math.inf, 0.0

    def __init__(self, simulation, takes, read=list):
        self._simulation, self._takes, self._read = simulation, takes, read
        self._began = self._events = None

    def begin(self, wake_fifo):
        if self._began is None:
            self._began = self._simulation.now
            self._simulation.at(self._began + self._takes, lambda: setattr(self, "_events", self._read()))

    def collect(self):
        events, self._events = self._events, None
        if events is not None:
            self.as_of, self._began = self._began, None
        return events

    def pace(self, last_progress, limit):
        pass
