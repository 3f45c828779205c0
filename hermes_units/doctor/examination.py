"""All of the doctor's checks, in order. One that breaks is a finding, and the others go on."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from hermes_units.core.errors import Refusal
from hermes_units.core.findings import Finding, Severity
from hermes_units.core.masking import Masker
from hermes_units.core.secrets import find_secrets
from hermes_units.core.text import printable
from hermes_units.dispatch.pausing import Scene
from hermes_units.doctor import canaries, hermes, host_files, host_systemd, notifications
from hermes_units.hermes.home import dotenv
from hermes_units.store import places


def examine(scene: Scene, *, deep: bool, test_hooks: bool) -> Iterator[Finding]:
    named = (hook["secret_env"] for hook in scene.settings.hooks)
    masker = Masker(find_secrets(dotenv(scene.home)) | find_secrets(scene.env, named))
    failed: list[str] = []
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "config": partial(host_files.config_files, scene),
        "systemd": partial(host_systemd.manager, scene.settings),
        "journal": host_systemd.journal_access,
        "work-root": partial(host_files.work_root, scene.settings),
        "runtime": partial(host_files.runtime, scene.settings),
        "pause": partial(host_files.pause, scene),
        "path": partial(host_files.programs, scene.env),
        "notify": partial(notifications.test if test_hooks else notifications.check, scene),
        "hermes": partial(_hermes, scene, deep),
    }
    if deep:
        checks["canary"] = partial(canaries.fly, scene, failed)
    for name, check in checks.items():
        for finding in _guarded(name, check):
            if finding.severity is Severity.ERROR:
                failed.append(finding.check)
            evidence, remedy = (printable(masker.text(text)) for text in (finding.evidence, finding.remedy))
            yield finding._replace(evidence=evidence, remedy=remedy)


def _hermes(scene: Scene, deep: bool) -> list[Finding]:
    env = scene.env | ({"HERMES_HOME": str(scene.home.path)} if scene.home.path.parent.name == "profiles" else {})
    return hermes.check(env, places.runtime() / "hermes", deep=deep)


def _guarded(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except Refusal as refusal:
        yield Finding(Severity.ERROR, name, refusal.fact, refusal.remedy)
    except (OSError, ImportError) as error:
        yield Finding(Severity.WARNING, name, f"could not be checked: {error}", "mend that, and ask again")
