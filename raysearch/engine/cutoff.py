"""Cut an epoch short at a time limit, for a model so large that one epoch would exceed it."""

import math
import time
from contextvars import ContextVar
from dataclasses import dataclass

GRACE_SECONDS = 5
"""Training gets at least this long after its first step, which may have to compile kernels."""


@dataclass
class Cutoff:
    deadline: float = math.inf
    """On the monotonic clock."""
    has_started: bool = False
    has_passed: bool = False

    def check_after_step(self) -> bool:
        """Return whether the remaining steps must be skipped."""
        if not self.has_started:
            self.has_started = True
            self.deadline = max(self.deadline, time.monotonic() + GRACE_SECONDS)
        self.has_passed = time.monotonic() > self.deadline
        return self.has_passed


CUTOFF: ContextVar[Cutoff | None] = ContextVar("cutoff", default=None)
