"""Keep a call independent of the caller's process-wide state, and leave that state unchanged."""

import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_run_lock, _dtype_lock = threading.RLock(), threading.Lock()
_saved_dtypes: list = []  # one element per active `use_float32_default`


@contextmanager
def isolate_run() -> Iterator[None]:
    """Restore the signal handlers and global random states that Ray and Tune change.

    Meanwhile SIGTERM acts like Ctrl-C, unless the caller handles it.
    A process has one Ray session, so calls from several threads run one after the other.
    """
    import numpy as np

    with _run_lock, ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(setattr, sys, "excepthook", sys.excepthook)
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
            stack.callback(_restore_handlers, handlers)
            if handlers[signal.SIGTERM] == signal.SIG_DFL:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
        random.seed()  # Ray picks ports with it, and two seeded callers would pick the same.
        yield


def _restore_handlers(handlers: dict) -> None:
    for number, handler in handlers.items():
        # Ray replaces the SIGTERM handler in C++, where `getsignal` does not see it.
        is_changed = number == signal.SIGTERM or signal.getsignal(number) is not handler
        if is_changed and handler is not None:
            signal.signal(number, handler)


def discard_output(descriptor: int) -> None:
    """Redirect a closed or broken file descriptor to the null device."""
    if (null := os.open(os.devnull, os.O_WRONLY)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


@contextmanager
def use_float32_default() -> Iterator[None]:
    """Make float32 torch's default dtype until the last thread leaves this context."""
    import torch

    with _dtype_lock:
        _saved_dtypes.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        with _dtype_lock:
            torch.set_default_dtype(_saved_dtypes.pop())
