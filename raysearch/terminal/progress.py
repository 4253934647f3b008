"""Progress on standard error: one live bar in a terminal, plain lines elsewhere."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from raysearch import formatting
from raysearch.process_state import discard_output
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.selection import rank_configs
from raysearch.tuning.strategy import Strategy

LINE_INTERVAL_SECONDS, BAR_INTERVAL_SECONDS = 10, 0.5
MIN_ESTIMATE_SECONDS = 3
"""The remaining time is estimated only after this much training has been observed."""


class _StatusConsole(Console):
    def on_broken_pipe(self) -> None:
        """Continue the run without a reader. Rich would exit."""
        discard_output(self.file.fileno())
        self.quiet = True


class ProgressDisplay:
    def __init__(
        self, run: RunDirectory, strategy: Strategy, time_limit: float | None, bar: Progress
    ) -> None:
        self._run, self._strategy, self._time_limit, self._bar = run, strategy, time_limit, bar
        self._first_sample: tuple[float, int] | None = None  # elapsed seconds, epochs
        self._created_at = time.monotonic()
        self._task, self._last_update_time = bar.add_task("starting workers", total=1), 0.0

    def log_message(self, message: str) -> None:
        text = formatting.replace_unprintable(message)
        self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def refresh(self) -> None:
        """Show the status if a task takes long, so that the run does not seem to hang."""
        if time.monotonic() - max(self._last_update_time, self._created_at) > LINE_INTERVAL_SECONDS:
            self.update()

    def update(self) -> None:
        """Show the current status, at most once per interval."""
        is_terminal = self._bar.console.is_terminal
        interval = BAR_INTERVAL_SECONDS if is_terminal else LINE_INTERVAL_SECONDS
        if time.monotonic() - self._last_update_time < interval:
            return
        self._last_update_time = time.monotonic()
        remaining, elapsed = self._estimate_remaining_seconds(), self._run.elapsed_seconds
        status = self._format_status()
        status += f", about {formatting.format_duration(remaining)} left" if remaining else ""
        fraction = elapsed / (elapsed + remaining) if remaining else 0
        self._bar.update(self._task, completed=fraction, description=status)
        if not is_terminal:
            self.log_message(f"[{formatting.format_duration(elapsed)}] {status}")

    def _format_status(self) -> str:
        trials, objective = self._run.state.trials, self._run.space.objective
        counts = Counter(trial.state for trial in trials)
        status = f"{counts['complete']} done, {counts['pruned']} pruned"
        status += "".join(f", {counts[s]} {s}" for s in ("diverged", "failed") if counts[s])
        metric = formatting.format_column_name(self._run.metadata.validation_prefix + objective)
        ranking = rank_configs(
            self._run.state.get_trials(self._run.space.model), objective, self._run.space.folds
        )
        return f"{status}, best {metric} {ranking[0].mean:.3f}" if ranking else status

    def _estimate_remaining_seconds(self) -> float | None:
        """Extrapolate the throughput since the first result, which excludes the start-up time."""
        state, elapsed = self._run.state, self._run.elapsed_seconds
        if not state.epochs:
            return None
        start, start_epochs = self._first_sample = self._first_sample or (elapsed, state.epochs)
        if elapsed - start < MIN_ESTIMATE_SECONDS:
            return None
        pending_epochs = sum(t.target_epoch - t.epoch for t in state.trials if t.is_pending)
        total_epochs = self._strategy.estimate_total_epochs(state.trials)
        epochs = max(total_epochs - state.epochs, pending_epochs)
        seconds = epochs * (elapsed - start) / max(state.epochs - start_epochs, 1)
        return max(min(seconds, self._time_limit - elapsed) if self._time_limit else seconds, 1)


@contextmanager
def show_progress(
    run: RunDirectory, strategy: Strategy, time_limit: float | None, quiet: bool
) -> Iterator[ProgressDisplay]:
    console = _StatusConsole(stderr=True, quiet=quiet)
    columns = SpinnerColumn(), BarColumn(12), TextColumn("{task.description}", markup=False)
    hide = quiet or not (console.is_terminal or console.is_jupyter)
    bar = Progress(*columns, console=console, transient=True, disable=hide, refresh_per_second=4)
    with bar:
        display = ProgressDisplay(run, strategy, time_limit, bar)
        report, epochs = run.metadata.data.report, run.state.epochs
        name = formatting.format_data_name(run.metadata.data.name, run.metadata.data.generated)
        resumed = f", resuming after {epochs:,} epochs" if epochs else ""
        display.log_message(f"{name}: {report.rows:,} rows, {report.inputs} inputs")
        for warning in report.list_warnings():
            display.log_message(formatting.capitalise_first(warning))
        display.log_message(f"Run directory: {formatting.format_path(run.path)}{resumed}")
        if damaged_count := run.state.count_unrecovered_trials():
            display.log_message(f"Trials to train again, for a damaged checkpoint: {damaged_count}")
        yield display
