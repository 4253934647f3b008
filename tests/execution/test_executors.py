"""The contract of `Executor`, for each implementation."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch

import raysearch
from raysearch.data import load_dataset
from raysearch.engine.adam import Adam
from raysearch.engine.device import Hardware
from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.in_process import InProcessExecutor
from raysearch.execution.packing import PackCapacity
from raysearch.execution.ray import trainable, tuner
from raysearch.execution.ray.tuner import RayExecutor
from raysearch.execution.replay import ReplayExecutor
from raysearch.models import trainer
from raysearch.options import RunOptions
from raysearch.problem import Problem
from raysearch.storage.event_log import WorkerId
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.strategy import Parallelism, RoundStrategy
from raysearch.tuning.trial import Job, Plan, TrialUpdate, compute_checksum

OPTIONS = RunOptions(precision="fp32", address="local", cpus=1)
PROGRESS = SimpleNamespace(update=lambda: None, refresh=lambda: None, log_message=print)


@dataclass
class TwoRoundStrategy(RoundStrategy):
    """Starts three trials for 3 of 6 epochs, then prunes the first and promotes the second."""

    configs: list
    round_count: int = 0

    def plan_round(self, trials):
        assert not any(trial.is_pending for trial in trials)
        self.round_count += 1
        if not trials:
            return Plan([Job(config, seed, 3, 6) for seed, config in enumerate(self.configs)])
        return Plan(promote={1: 6}, prune={0: "test"}) if trials[0].state == "running" else Plan()


@pytest.fixture
def scan(demo_scan):
    return RunDirectory(demo_scan.path)


@pytest.fixture
def curves(scan):
    curves = {}
    for trial in scan.state.trials:
        curves.setdefault(trial.config, {})[trial.seed] = trial.curve
    return curves


@pytest.fixture
def arguments(scan, tmp_path):
    torch.set_num_threads(1)
    with RunDirectory.open_for_writing(tmp_path / "run", scan.metadata) as directory:
        yield {"ae": Problem(load_dataset("demo"), scan.space, 0)}, directory, OPTIONS


@pytest.mark.parametrize("executor_type", [ReplayExecutor, InProcessExecutor, RayExecutor])
def test_executor_carries_out_every_plan_and_reproduces_stored_curves(
    executor_type, curves, arguments
):
    is_replay = executor_type is ReplayExecutor
    executor = executor_type(*((curves, range(4)) if is_replay else (*arguments, PROGRESS)))
    trials = executor.execute(TwoRoundStrategy(list(curves)[:3]))
    assert [(trial.state, trial.curve["epoch"].tolist()) for trial in trials] == [
        ("pruned", [3]),
        ("complete", [3, 6]),
        ("running", [3]),
    ]
    for trial in trials:
        expected = curves[trial.config][trial.seed]["auc"][: len(trial.curve["auc"])]
        assert trial.curve["auc"] == pytest.approx(expected, abs=1e-3)


def test_dispatcher_queries_neither_plan_nor_write(curves, arguments):
    dispatcher = Dispatcher(strategy := TwoRoundStrategy(list(curves)[:3]), *arguments)
    assert (dispatcher.pending_count, dispatcher.is_finished) == (0, True)
    assert (strategy.round_count, RunDirectory(arguments[1].path).state.trials) == (0, [])
    dispatcher.plan_trials(Parallelism())
    assert (dispatcher.pending_count, dispatcher.is_finished, strategy.round_count) == (3, False, 1)


def test_worker_whose_gpu_disagrees_reports_it_and_trains_on_cpu(curves, arguments, monkeypatch):
    class FaultyGpuTrainable(trainable.PackTrainable):
        def setup(self, config):
            super().setup(config)
            self._info = replace(self._info, device="cuda")
            faulty, step = Hardware(emulate_gpu=True), Adam.step
            Hardware.from_precision = lambda device, _: faulty if device == "cuda" else Hardware()
            Adam.step = lambda adam, gradient_scale: step(
                adam, gradient_scale * (2 if adam._network.hardware is faulty else 1)
            )

    monkeypatch.setattr(tuner, "PackTrainable", FaultyGpuTrainable)
    progress = SimpleNamespace(
        update=lambda: None, refresh=lambda: None, log_message=(messages := []).append
    )
    trials = RayExecutor(*arguments, progress).execute(TwoRoundStrategy(list(curves)[:3]))
    (message,) = messages
    assert "is not used: the gradients of its first step differ from the CPU's by 100.0%" in message
    assert '"cuda"' not in (arguments[1].path / "log.jsonl").read_text()
    assert trials[1].curve["auc"] == pytest.approx(curves[trials[1].config][1]["auc"], abs=1e-3)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (torch.OutOfMemoryError(), "it has too little memory for the training rows and one trial"),
        (RuntimeError("no kernel image"), "it raised RuntimeError('no kernel image')"),
    ],
    ids=["too small", "unsupported"],
)
def test_cpu_trains_the_trials_of_an_unusable_gpu(error, cause, curves, arguments, monkeypatch):
    class UnusableGpuTrainable(trainable.PackTrainable):
        def setup(self, config):
            def create_hardware(device, _):
                if device == "cuda":
                    raise error
                return Hardware()

            super().setup(config)
            self._info, Hardware.from_precision = (
                replace(self._info, device="cuda"),
                create_hardware,
            )

    monkeypatch.setattr(tuner, "PackTrainable", UnusableGpuTrainable)
    progress = SimpleNamespace(**vars(PROGRESS) | {"log_message": (messages := []).append})
    trials = RayExecutor(*arguments, progress).execute(TwoRoundStrategy(list(curves)[:3]))
    assert messages[-1].endswith(f"is not used: {cause}. CPUs do its work.")
    assert [trial.epoch for trial in trials] == [3, 6, 3]


def test_trial_fails_only_after_three_crashes_in_a_row(curves, arguments):
    dispatcher = Dispatcher(TwoRoundStrategy(list(curves)[:1]), *arguments)
    dispatcher.plan_trials(Parallelism())
    states = []
    for epoch in (None, None, 1, None, None, None):
        task = dispatcher.take_task(PackCapacity(1, 1e9, 1e9), 1, 0)
        if epoch:
            curve, checksum = {"epoch": [epoch], "auc": [0.5]}, compute_checksum(b"checkpoint")
            update = TrialUpdate(0, curve, b"checkpoint", {}, {}, checksum)
            dispatcher.record_results([update], WorkerId("node", "cpu", "fp32"))
        else:
            dispatcher.record_crash(task, "its worker died")
        states.append(dispatcher.trials[0].state)
    assert states == ["running"] * 5 + ["failed"]


def test_ray_and_in_process_searches_make_the_same_decisions(in_process_executor, tmp_path):
    space = {"epochs": 6, "seeds": 2, "epoch_rows": 1024, "validate_every": 2}
    space["parameters"] = {"width": [16, 32], "latent": {"low": 1, "high": 7}}
    options = {"space": space, "trials": 10, "concurrency": 4, "precision": "fp32", "quiet": True}
    on_ray = raysearch.search(**options, address="local", out=tmp_path / "ray").trials
    with in_process_executor():
        in_process = raysearch.search(**options, out=tmp_path / "in-process").trials
    columns = ["trial", "seed", "epoch", "state", "width", "latent"]
    assert on_ray[columns].equals(in_process[columns])


def test_first_task_stops_within_an_epoch_at_the_time_limit(
    in_process_executor, tmp_path, monkeypatch
):
    monkeypatch.setattr("raysearch.engine.cutoff.GRACE_SECONDS", -1)
    with in_process_executor():
        result = raysearch.scan(width=8, epochs=6, seeds=1, time=0.001, out=tmp_path)
    assert set(result.trials["epoch"]) == {1}  # The space validates every third epoch.


def test_network_too_slow_for_the_time_limit_validates_on_a_sample_and_is_not_tested_alone(
    in_process_executor, tmp_path, monkeypatch
):
    monkeypatch.setattr("raysearch.models.scoring_cost.MULTIPLICATIONS_PER_SECOND", 1)
    row_counts, validator = [], trainer.Validator

    def create_validator(rows, *arguments):
        row_counts.append(len(rows.x))
        return validator(rows, *arguments)

    monkeypatch.setattr(trainer, "Validator", create_validator)
    with in_process_executor():
        result = raysearch.search(width=8, epochs=16, trials=1, time=0.001, out=tmp_path)
    assert 0 < max(row_counts) <= 256
    assert result.trials["epoch"].tolist() == [1]
    assert any("single models" in warning for warning in result.summary["warnings"])
    assert result.summary["best"]["test"]["auc"] > 0.9
    assert (tmp_path / "report.html").exists()
