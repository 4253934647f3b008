"""The exceptions that the command line prints as one message, without a traceback."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from raysearch.formatting import replace_unprintable

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """The data, the space or an option is invalid. The command line exits with status 2.

    Example:
        >>> raysearch.search("flows.csv", label="Lable")
        InputError: ... Did you mean 'Label'?
    """


class RunError(RuntimeError):
    """The machine or the cluster failed. The command line exits with status 1.

    Finished trials are saved, so the same call with the same `out` resumes the run.
    """


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says how to resume it."""


def warn(message: str) -> None:
    """Issue a `UserWarning` that points to the caller's line."""
    warnings.warn(replace_unprintable(message), skip_file_prefixes=(str(Path(__file__).parent),))


def emit_warnings(summary: dict) -> dict:
    """Pass the `warnings` of a prediction summary to Python's `warnings`. Return `summary`."""
    for message in summary["warnings"]:
        warn(message)
    return summary


def format_list(items: Iterable[str], limit: int = 8) -> str:
    """Join the first `limit` of `items` with commas, and count the others."""
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if items[limit:] else "")


def find_closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the one of `choices` that `word` is most likely a misspelling of, or None."""
    by_folded = {choice.casefold(): choice for choice in choices}
    return next(map(by_folded.get, get_close_matches(word.casefold(), by_folded, n=1)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `word`, or lists `choices`."""
    if closest := find_closest(word, names := list(choices)):
        return f"Did you mean {closest!r}?"
    return f"Choose from {format_list(names, 12)}."


def format_validation_error(error: "ValidationError") -> str:
    """Return the first of pydantic's errors as one line that names the key and its value."""
    detail = error.errors()[0]
    cause = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if not detail["loc"]:
        return f"{cause}."
    if detail["type"] == "missing":
        return f"{detail['loc'][0]} is missing."
    return f"{detail['loc'][0]} is {detail['input']!r}, but {cause}."
