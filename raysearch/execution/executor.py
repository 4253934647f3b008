"""The interface between a strategy and whatever trains its trials."""

from collections.abc import Sequence
from typing import Protocol

from raysearch.tuning.strategy import Strategy
from raysearch.tuning.trial import Trial


class Executor(Protocol):
    def execute(self, strategy: Strategy) -> Sequence[Trial]:
        """Carry out the strategy's plans until it has none or time is up. Return all trials."""


class ProgressListener(Protocol):
    def update(self) -> None:
        """Called after each recorded task result."""

    def refresh(self) -> None:
        """Called often while an executor waits for its workers."""

    def log_message(self, message: str) -> None:
        """Called with each event that the user should see, such as a worker's failure."""
