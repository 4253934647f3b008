"""Override attributes and environment variables for the duration of a `with` block."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def override_attributes(owner: object, **values: object) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def override_environment(**values: str) -> Iterator[None]:
    """On exit, also revert the variables that the block itself has set."""
    previous = os.environ.copy()
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(previous)
