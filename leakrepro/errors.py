"""Errors that reach the user as one message."""

from collections.abc import Iterable


class LeakreproError(Exception):
    """The message names the cause and the next step. `detail` is someone else's output, shown as it is."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class BadInputError(LeakreproError):
    """Bad usage, configuration or input file."""


class CannotMeasureError(LeakreproError):
    """The request is sound, but this machine or workload cannot answer it."""


class NeverRanError(CannotMeasureError):
    """A process started and ended, but none of the user's code ran in it. So its exit status is not theirs."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `known`, or lists them."""
    import difflib

    choices = list(known)
    containing = [choice for choice in choices if word and word in choice]
    nearest = containing or difflib.get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"Did you mean {' or '.join(nearest[:3])}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
