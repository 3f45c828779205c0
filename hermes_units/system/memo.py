"""Answers about the host that all the runs of one submission share, so that 1,000 briefs do not each ask."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_answers: list[dict[Hashable, Any]] = []  # Empty outside a submission.


@contextmanager
def remembering() -> Iterator[None]:
    _answers.append({})
    try:
        yield
    finally:
        _answers.pop()


def recall(question: Hashable, ask: Callable[[], T]) -> T:
    """Gives the remembered answer, or asks.

    Outside `remembering`, it always asks. An answer is shared, and so must not be changed.
    """
    if not _answers:
        return ask()
    if question not in _answers[-1]:
        _answers[-1][question] = ask()
    answer: T = _answers[-1][question]
    return answer


def forget() -> None:
    """Drops the answers, after something has run that may have changed them, such as a preflight."""
    for answers in _answers:
        answers.clear()
