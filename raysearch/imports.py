"""Faster imports. Loading the libraries takes most of a short run's time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_is_command_line = False


def mark_command_line() -> None:
    """Declare that the process runs one command and no caller's code.

    Imported objects are then excluded from garbage collection, and the process may fork.
    """
    global _is_command_line
    _is_command_line = True
    atexit.register(gc.freeze)


def is_command_line() -> bool:
    return _is_command_line


@contextmanager
def gc_paused() -> Iterator[None]:
    """Disable garbage collection: imports allocate a million objects and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _is_command_line:
            gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def skip_optional_import(name: str) -> Iterator[None]:
    """Make `name` seem uninstalled, unless it is loaded or a Python caller may miss it later."""
    if not _is_command_line or name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


def preload_modules(*modules: str) -> None:
    """Import modules of raysearch before their first use."""
    with gc_paused():
        for module in modules:
            import_module(f"raysearch.{module}")
