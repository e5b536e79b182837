"""Keep a job's progress, so that it can go on after it is killed."""

from collections.abc import Callable
from typing import Any


def resumable(onward: Callable[[list[list[slice]], tuple], Any], stints: list[list[slice]]) -> Any:
    """The total of a pass. ``onward(stints, first)`` merges onto ``first``: () or one total."""
    return onward(stints, ())


def checkpointing() -> bool:
    """Whether this thread's steps are being recorded."""
    return False
