"""Limits on the size of the input."""

from raysearch.errors import InputError

MAX_CATEGORIES = 100  # inputs for one column; the less frequent categories share the last
MAX_COLUMNS = 4096
MAX_TYPES = 200
MAX_LABEL_CODES = 50  # distinct values in a column that is inferred to describe the label
MAX_LINE_LENGTH = 1 << 20  # characters


LIMITS = {
    "columns": (MAX_COLUMNS, "Remove some from the data."),
    "cells": (2_000_000_000, "Use a sample of it."),  # 8 GB as float32
    "inputs": (8192, "Exclude some text columns with --drop."),
    "labels": (MAX_TYPES, "Pass --label COLUMN if these are not attack names."),
}


def check_limit(source_name: str, count: int, unit: str) -> None:
    """Raise `InputError` if `count` exceeds the limit for `unit`, a key of `LIMITS`."""
    limit, remedy = LIMITS[unit]
    if count > limit:
        unit += " or more" * (unit == "cells")  # Counting stops at the limit.
        raise InputError(f"{source_name} has {count:,} {unit}; the limit is {limit:,}. {remedy}")
