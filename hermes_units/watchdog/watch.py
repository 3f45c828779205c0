"""The watch loop: follows one running command until its whole tree is gone. `deciding.py` gives the verdicts."""

import logging
import math
import select
import signal
from collections.abc import Callable, Iterable
from typing import NoReturn

from hermes_units.backends.restarts import StartAgain
from hermes_units.backends.worker import PATIENCE, Worker
from hermes_units.core.events import Usage
from hermes_units.core.outcomes import Exit, Outside, Verdict, Why, natural_verdict
from hermes_units.core.records import Snapshot
from hermes_units.core.text import plural
from hermes_units.progress.recording import RecordingWriter
from hermes_units.progress.rules.observations import LostTime, Observation
from hermes_units.progress.sources.sampled import Sampled
from hermes_units.watchdog.deciding import UNHEALTHY, Decider, StopSigns
from hermes_units.watchdog.inbox import Inbox
from hermes_units.watchdog.leftovers import Leftovers
from hermes_units.watchdog.process_tree import ProcessTree
from hermes_units.watchdog.reporter import Reporter
from hermes_units.watchdog.snapshot import SnapshotTaker
from hermes_units.watchdog.starting import Started
from hermes_units.watchdog.tracker import Tracker

log = logging.getLogger(__name__)

_OVERSLEPT = 0.25  # Waking later than this means that we were frozen or starved.
_SNAPSHOT_ALLOWANCE = 0.15
_UNKILLABLE_AFTER = 30.0
_FORESEEN = (Why.DEADLINE, Why.STALL, Why.CACHE_LOOP)  # Their snapshot is begun ahead of the limit.


class Watch:
    def __init__(
        self,
        worker: Worker,
        tree: ProcessTree,
        inbox: Inbox,
        reporter: Reporter,
        tracker: Tracker,
        decider: Decider,
        sources: list[Sampled],
        clock: Callable[[], float],
        recording: RecordingWriter | None = None,
    ) -> None:
        self._recording = recording
        self._worker, self._tree, self._inbox, self._reporter = worker, tree, inbox, reporter
        self._tracker, self._decider, self._sources, self._clock = tracker, decider, sources, clock
        self._settings, self._judge, self._state = decider.settings, decider.judge, tracker.state
        self._snapshot: SnapshotTaker | None = None
        self._snapshot_at = -math.inf
        self._verdict: Verdict | None = None
        self._terminated_at = math.inf
        self._next_ping = 0.0
        # When the loop last looked. Verdicts are for that moment, since a later one may lie beyond a freeze.
        self._now = clock()

    def run(self, started: Started) -> Verdict:
        """Returns what the command's end means for the run. Raises StartAgain to hand over to a new watchdog."""
        self._begin(started)
        while not self._inbox.has_exited and not self._verdict:
            if self._inbox.given_up and self._worker.outlives_us:
                self._hand_over()
            if self._inbox.extension_asked:
                self._extend()
            self._turn(self._next_wake() - self._clock())
            if not self._inbox.has_exited:
                self._decide()
        if self._recording:
            self._recording.end(self._now)
        if not self._verdict:
            self._after_exit()
        self._await_empty()
        death = self._record_end()
        return self._verdict or self._tracker.meaning(natural_verdict(death, self._inbox.exec_error))

    def _begin(self, started: Started) -> None:
        log.debug("pid %d has begun, with an idle limit of %g s", started.pid, self._settings.idle)
        self._inbox.follow(started.pid, has_exited=started.has_exited)
        for fd in self._worker.begun(started.pid):
            self._inbox.watch(fd, select.POLLPRI)
        self._tracker.begin(started, self._clock())
        if not started.is_adopted:
            self._now = started.at  # We may have been frozen since then, and the next turn excuses that.
            self._worker.check_sandbox(self._inbox.unconfined)
        self._observe(started.events, self._clock())

    def _hand_over(self) -> NoReturn:
        """Makes way for a new watchdog. We were frozen or starved for so long that systemd has failed our unit."""
        self._reporter.save()
        raise StartAgain

    def _extend(self) -> None:
        self._inbox.extension_asked = False
        timeout = self._settings.timeout + self._reporter.asked_extension()
        if not self._judge.timeout or timeout <= self._judge.timeout:
            return
        try:
            self._worker.move_deadline(timeout)
        except OSError as error:
            log.warning("the deadline could not be moved: %s", error)
            return
        self._judge.timeout, self._next_ping = timeout, 0
        self._reporter.extended(timeout)

    def _turn(self, timeout: float) -> None:
        """Waits for at most `timeout`, and takes in what has happened. It also pings the backend."""
        before = self._clock()
        if before >= self._next_ping:
            self._reporter.ping(self._tracker.status_line(before))
            self._worker.measure()
            self._next_ping = before + min(self._settings.watchdog_sec / 10, 10)
        timeout = max(min(timeout, self._next_ping - before), 0)
        events, ready = self._inbox.wait(timeout)
        self._worker.keep_track()
        now = self._clock()
        if ready:
            self._worker.measure()
        self._worker.reported = self._inbox.exit
        if now - self._now > timeout + _OVERSLEPT:
            self._observe([LostTime(now - self._now)], now)
        self._now = now
        self._observe(events, now)
        for source in self._sources:
            sampled = source.collect()
            if sampled is not None:
                self._observe(sampled, now)
                self._tracker.sampled()
            source.pace(self._judge.last_progress, self._judge.idle_limit)
        if self._tracker.tick(now):
            self._next_ping = 0

    def _observe(self, observations: Iterable[Observation], now: float) -> None:
        for observation in observations:
            if self._recording:
                self._recording.add(observation, now)
            for event in self._decider.interpreter.events(observation, now):
                if not self._verdict or isinstance(event, Usage):
                    event = self._decider.observe(event, now)
                if self._tracker.note(event, now):
                    self._next_ping = 0

    def _snapshot_due(self) -> float:
        """Returns when to begin a snapshot, so that it is ready as the next limit is reached."""
        return self._judge.due - min(1.0, self._judge.idle_limit / 4, (self._settings.timeout or math.inf) / 4)

    def _next_wake(self) -> float:
        now, judge = self._clock(), self._judge
        # A freeze shorter than one sleep cannot be seen, so sleeps are short beside the idle limit.
        wakes = [now + min(max(judge.idle_limit / 20, 0.05), 10), self._tracker.next_wake()]
        wakes += [moment for moment in (self._snapshot_due(), judge.due, judge.deadline) if moment > now]
        if now >= judge.deadline or (now >= judge.due and self._decider.suspected_at is None):
            wakes.append(now + 0.01)
        return min(wakes + [source.due for source in self._sources])

    def _decide(self) -> None:
        """Ends the command if its verdict is due, and otherwise begins the samples that are."""
        now, decider = self._now, self._decider
        if now >= self._snapshot_due():
            self._begin_snapshot(not_before=self._snapshot_due())
        signs = StopSigns()
        if self._inbox.must_stop or now >= self._judge.due:
            signs = self._stop_signs(max_wait=0.1)
        verdict = decider.while_running(now, signs, min((each.as_of for each in self._sources), default=math.inf))
        stale = [source for source in self._sources if source.as_of < (decider.suspected_at or 0)]
        if not verdict:
            for source in self._sources:
                if source in stale or now >= source.due:
                    source.begin(self._inbox.wake_fifo)
        elif not self._inbox.has_just_exited():  # If it has, the next turn finds out why.
            if stale and verdict.outcome in UNHEALTHY:
                self._reporter.warn("a source of progress did not answer; is a file system hung?")
            self._intervene(verdict)

    def _stop_signs(self, max_wait: float) -> StopSigns:
        outside = Outside.DEADLINE if self._inbox.deadline_enforced else self._worker.outside(max_wait)
        if outside is Outside.WATCHDOG_TIMEOUT and self._worker.outlives_us:
            self._hand_over()
        return self._inbox.stop_signs(outside)

    def _begin_snapshot(self, not_before: float) -> None:
        if self._snapshot_at < not_before:
            self._snapshot, self._snapshot_at = self._tree.begin_snapshot(), self._clock()

    def _intervene(self, verdict: Verdict) -> None:
        """Saves the verdict, and then begins to end the command."""
        if not self._inbox.has_exited and not (verdict.kind in _FORESEEN and self._snapshot):
            self._begin_snapshot(not_before=self._clock() - 1)
        self._keep_snapshot()
        self._verdict, self._state.killed = self._tracker.meaning(verdict), True
        self._reporter.decided(self._verdict)
        self._terminated_at = self._clock()
        if self._inbox.kill_now:
            self._worker.kill()
        self._worker.terminate(unhealthy=verdict.outcome in UNHEALTHY)
        self._reporter.announce(self._verdict)
        self._next_ping = 0

    def _keep_snapshot(self) -> None:
        if not self._snapshot:
            return
        self._snapshot.wait(self._snapshot_at + _SNAPSHOT_ALLOWANCE - self._clock())
        doing = self._judge.doing
        tool = doing.tool or (self._state.agent or {}).get("last_tool")
        # On a busy host the snapshot may be unfinished, and what it has not reached still counts.
        seen, total = list(self._snapshot.processes), self._snapshot.total or len(self._worker.members())
        self._state.snapshot = Snapshot(self._elapsed(), doing.phase, tool, seen, total - len(seen))

    def _elapsed(self) -> float:
        return round(self._clock() - self._judge.started, 3)

    def _after_exit(self) -> None:
        """Ends what is left of a command whose main process has gone without a word from us."""
        duration = self._elapsed()
        self._worker.keep_track(now=True)
        self._turn(0)
        if self._inbox.exit and self._inbox.exit.signal == signal.SIGTERM and not self._inbox.must_stop:
            self._turn(0.5)  # If all the run's processes were signalled, one of our threads may yet report ours.
        signs = self._stop_signs(max_wait=PATIENCE)
        if verdict := self._decider.after_exit(self._clock(), signs):
            self._intervene(verdict)
            return
        self._state.duration_s = duration
        left = Leftovers(self._tree, self._hears_output, lambda: self._inbox.must_stop, self._clock).end()
        self._state.leftovers_killed = left
        self._reporter.mark(f"exited, leaving {plural(left, 'process')} to end" if left else "exited")
        self._terminated_at = self._clock()

    def _hears_output(self, timeout: float) -> bool:
        before = self._inbox.reads
        self._turn(timeout)
        return self._inbox.reads > before

    def _await_empty(self) -> None:
        """Waits until no process is left, and sends SIGKILL when the grace is over."""
        state, worker = self._state, self._worker
        grace_ends = kill_at = self._terminated_at + self._settings.kill_after
        if state.killed:  # Then the backend sends SIGKILL itself.
            kill_at += worker.lateness
        remind_at, pause = self._clock() + 0.5, 0.001
        while members := self._members_left():
            now = self._clock()
            if state.leftovers_killed is None and self._inbox.has_exited:
                state.leftovers_killed = self._others_at_verdict() or len(members)
            if now >= kill_at + _UNKILLABLE_AFTER:
                worker.terminate(unhealthy=False)
                self._reporter.warn(f"SIGKILL did not end {plural(len(members), 'process')}, such as pid {members[0]}")
                break
            if now >= kill_at or self._inbox.kill_now:
                worker.kill()
            if now >= remind_at:
                remind_at = now + 1
                worker.remind()
            self._turn(min(pause, kill_at - now) if now < kill_at else pause)
            pause = min(pause * 1.5, 0.1)
        state.needed_sigkill = self._had_grace() and self._clock() >= grace_ends

    def _had_grace(self) -> bool:
        """Returns whether we have ended the command, and have given it time to end by itself."""
        return self._state.killed and self._settings.kill_after > 0 and not self._inbox.kill_now

    def _members_left(self) -> list[int]:
        if members := self._worker.members():
            return members
        self._worker.keep_track(now=True)  # The last of them may just have left the unit.
        return self._worker.members()

    def _others_at_verdict(self) -> int | None:
        """Returns how many processes beside the main one the snapshot has counted, or None without one."""
        snapshot = self._state.snapshot
        total = len(snapshot.processes) + snapshot.omitted if snapshot else 0
        return total - 1 if total else None

    def _record_end(self) -> Exit:
        """Notes how long the command took, and returns how it died."""
        state = self._state
        if state.leftovers_killed is None:
            state.leftovers_killed = self._others_at_verdict()
        if state.duration_s is None:
            state.duration_s = self._elapsed()
            self._reporter.mark("ended by SIGKILL" if state.needed_sigkill else "ended")
        give_up = self._clock() + self._worker.report_limit
        while self._worker.awaits_report() and self._clock() < give_up:
            self._turn(0.1)
        self._turn(0)
        state.death = self._worker.collect()
        if state.death.signal == signal.SIGKILL and self._had_grace():
            state.needed_sigkill = True
        return state.death
