"""Show each trial to Ray Tune callbacks as a Tune trial. Tune's own trials are whole packs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ray.tune import Callback
from ray.tune.callback import CallbackList
from ray.tune.experiment import Trial as TuneTrial

from raysearch.errors import InputError
from raysearch.formatting import to_scalar
from raysearch.storage.event_log import Event
from raysearch.storage.run_directory import RunDirectory
from raysearch.storage.trials_table import VALIDATION_METRICS
from raysearch.tuning.trial import Trial

LOG_DIRECTORY_NAME = "tune"


class _LoggedTrial(TuneTrial):
    """A Tune trial that is never scheduled. Loggers write into its directory."""

    def __init__(self, trial: Trial, run_path: Path) -> None:
        config = {name: to_scalar(value) for name, value in trial.config}
        config |= {"model": trial.model, "seed": trial.seed, "role": trial.role}
        super().__init__(
            trial.model,
            config=config,
            evaluated_params=config,
            trial_id=str(trial.number),
            trial_name_creator=lambda _: f"trial_{trial.number}",
            stub=True,
        )
        self._directory = run_path / LOG_DIRECTORY_NAME / str(self)

    @property
    def local_path(self) -> str:
        return str(self._directory)

    path = local_path

    @property
    def local_experiment_path(self) -> str:
        return str(self._directory.parent)

    def init_local_path(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)


class _CallbackForwarder:
    """A trial starts with its first result, so that loggers hold few files open."""

    def __init__(self, callbacks: Sequence[Callback], run: RunDirectory) -> None:
        self._callbacks, self._run = CallbackList(list(callbacks)), run
        self._trials: list[TuneTrial] = []
        self._open_trials: dict[int, TuneTrial] = {}
        self._iteration = 0
        self._callbacks.setup(stop=None, num_samples=None, total_num_samples=None)

    def forward_event(self, event: Event) -> None:
        self._iteration += 1
        self._callbacks.on_step_begin(iteration=self._iteration, trials=self._trials)
        for update in event.trained:
            self._report_curve(self._run.state.trials[update.trial], update.curve)
        pruned = event.plan.prune if event.plan else ()
        for number in (*(update.trial for update in event.trained), *pruned, *event.failed):
            if (trial := self._run.state.trials[number]).state != "running":
                self._end_trial(trial)
        self._callbacks.on_step_end(iteration=self._iteration, trials=self._trials)

    def close(self) -> None:
        for number in [*self._open_trials]:
            self._end_trial(self._run.state.trials[number])
        self._callbacks.on_experiment_end(trials=self._trials)

    def _report_curve(self, trial: Trial, curve: dict[str, list]) -> None:
        tune_trial, prefix = self._open_trial(trial), self._run.metadata.validation_prefix
        for index, epoch in enumerate(curve["epoch"]):
            result: dict = {prefix + n: curve[n][index] for n in VALIDATION_METRICS if n in curve}
            result |= {"epoch": epoch, "training_iteration": epoch, "done": epoch == trial.epochs}
            result |= {"config": tune_trial.config, "trial_id": tune_trial.trial_id}
            result |= {"timestamp": int(time.time()), "time_total_s": self._run.state.seconds}
            tune_trial.update_last_result(result)
            self._callbacks.on_trial_result(**self._get_arguments(tune_trial), result=result)

    def _open_trial(self, trial: Trial) -> TuneTrial:
        if trial.number not in self._open_trials:
            tune_trial = self._open_trials[trial.number] = _LoggedTrial(trial, self._run.path)
            tune_trial.status = TuneTrial.RUNNING
            self._trials.append(tune_trial)
            self._callbacks.on_trial_start(**self._get_arguments(tune_trial))
        return self._open_trials[trial.number]

    def _end_trial(self, trial: Trial) -> None:
        arguments = self._get_arguments(tune_trial := self._open_trial(trial))
        del self._open_trials[trial.number]
        if trial.state in ("diverged", "failed"):
            tune_trial.status = TuneTrial.ERROR
            self._callbacks.on_trial_error(**arguments)
        else:
            tune_trial.status = (
                TuneTrial.PAUSED if trial.state == "running" else TuneTrial.TERMINATED
            )
            self._callbacks.on_trial_complete(**arguments)

    def _get_arguments(self, trial: TuneTrial) -> dict:
        return {"iteration": self._iteration, "trials": self._trials, "trial": trial}


def check_callbacks(callbacks: Sequence[object]) -> None:
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise InputError(
                f"callbacks holds {callback!r}, but each must be an instance of ray.tune.Callback."
            )


@contextmanager
def forward_to_callbacks(callbacks: Sequence[Callback], run: RunDirectory) -> Iterator[None]:
    """Call `callbacks` for each result that `run` records inside the block."""
    forwarder = _CallbackForwarder(callbacks, run)
    run.listeners += [forwarder.forward_event] if callbacks else []
    try:
        yield
    finally:
        run.listeners.clear()
        forwarder.close()
