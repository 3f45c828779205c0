"""Gathers the flags that a success has by itself. Conflicts depend on the other tasks, and are found in a merge."""

import os

from hermes_units.core.job import Spec
from hermes_units.core.summary import Summary
from hermes_units.core.text import some
from hermes_units.review.flags import changed_check, question, sensitive, weakened_tests
from hermes_units.review.flags.flag import Flag, FlagKind, Versions
from hermes_units.store.handover import Handover
from hermes_units.work.user_repo import UserRepo

_NAMED = 10


def in_summary(summary: Summary, *, was_to_commit: bool) -> list[Flag]:
    flags = []
    answer = (summary.agent or {}).get("answer")
    if answer and (words := question.find(answer, has_changes=bool(summary.changed_paths))):
        flags.append(Flag(FlagKind.QUESTION, words))
    if was_to_commit and summary.changed_paths == 0:
        flags.append(Flag(FlagKind.NO_CHANGE, "it was to commit its work, and has changed nothing"))
    return flags


def in_work(spec: Spec, repo: UserRepo, base: str, commit: str, left: Handover) -> list[Flag]:
    """Raises OSError."""
    found = {FlagKind.LEFT_OUT: [*left.harmful, *left.lacking]}
    versions = versions_in(repo, base, commit)
    if versions.changed:
        folder = os.path.relpath(spec.place.cwd, spec.place.tree)
        found[FlagKind.TESTS] = list(weakened_tests.find(versions))
        found[FlagKind.CHECK] = [
            f"changes {each}" for each in changed_check.find(versions, spec.settings.verify, folder)
        ]
        found[FlagKind.SENSITIVE] = list(sensitive.find(versions, repo.hooks_folder))
    return [Flag(kind, some(found[kind], _NAMED)) for kind in FlagKind if found.get(kind)]


def versions_in(repo: UserRepo, old: str, new: str) -> Versions:
    """Raises OSError."""
    changed = dict.fromkeys(entry.path for entry in repo.differences(old, new))

    def new_text(path: str) -> str | None:
        return repo.text_at(new if path in changed else old, path)  # Most tasks share their base.

    return Versions(list(changed), lambda path: repo.text_at(old, path), new_text)
