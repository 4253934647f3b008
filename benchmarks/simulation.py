"""The real scheduler and packing on a simulated clock: python -m benchmarks.simulation [--check].

Task times are drawn from those of `benchmarks.task_times`, and learning curves from the stored
scans. Workers have already started, and the driver takes no time.
"""

import argparse
import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from benchmarks import task_times
from benchmarks.record_scans import read_scans
from benchmarks.surrogate import Surrogate
from benchmarks.task_times import TaskTimeModel
from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.resources import ClusterResources, ResourceRequest, Resources
from raysearch.execution.task import PackTask
from raysearch.execution.worker_info import initialize_worker
from raysearch.execution.worker_pool import Worker, WorkerPool
from raysearch.models.base import Config
from raysearch.options import SearchOptions
from raysearch.storage.event_log import Event, PlanRecord, RunState, UpdateRecord, WorkerId
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Plan, TrialUpdate
from raysearch.workflows.search import create_search

TRIAL_COUNT = 2048
CASES = ((1, 1), (64, None), (256, 512), (256, None))
"""Workers, and the concurrency. None is the default."""

GetCurve = Callable[[Config, int, int, int], dict[str, list]]


class InMemoryRun:
    """What the dispatcher needs of a run directory, without files or checkpoints."""

    elapsed_seconds = 1
    metadata = SimpleNamespace(data=SimpleNamespace(report=SimpleNamespace(inputs=0)))

    def __init__(self, space: Space) -> None:
        self.space, self.state = space, RunState(space.model)

    def record_plan(self, plan: Plan, *schedule: int) -> None:
        self.state.apply_event(Event(seconds=0, plan=PlanRecord.from_plan(plan, *schedule)))

    def record_updates(self, updates: Sequence[TrialUpdate], *_: object) -> None:
        records = [UpdateRecord.model_validate(update, from_attributes=True) for update in updates]
        self.state.apply_event(Event(seconds=0, trained=records))

    def read_checkpoint(self, _: object, verify: bool) -> bytes:
        return b""


@dataclass(frozen=True)
class SimulationResult:
    best_config: Config
    concurrency: int
    seconds: float
    utilisation: float
    """The workers' time in tasks, over their whole time until the last task ends."""
    task_count: int
    pack_size: float


def create_dispatcher(space: Space, options: SearchOptions) -> tuple[Dispatcher, InMemoryRun]:
    schema = SimpleNamespace(input_count=task_times.INPUT_COUNT)
    dataset = SimpleNamespace(schema=schema, train=(), classes=())
    problem = SimpleNamespace(space=space, dataset=dataset, seed=0, evaluation_config=None)
    problem.get_fold, run = lambda _: None, InMemoryRun(space)
    return Dispatcher(
        create_search(options, space, {"ae": space}), {"ae": problem}, run, options
    ), run


def estimate_task(task: PackTask, model: TaskTimeModel) -> tuple[int, float]:
    """Return the last epoch and the seconds of a task, which stops at its timeout."""
    configs, epochs = [trial.config for trial in task.trials], task.epochs
    counts = range(
        epochs.validate_every, epochs.target_epoch - epochs.start_epoch + 1, epochs.validate_every
    )
    in_time = [n for n in counts if model.estimate_seconds(configs, n) <= epochs.timeout_seconds]
    epoch_count = max(in_time, default=counts[0])
    return epochs.start_epoch + epoch_count, model.estimate_seconds(configs, epoch_count)


def simulate_search(
    space: Space, options: SearchOptions, get_curve: GetCurve, model: TaskTimeModel
) -> SimulationResult:
    """Run the search of `options` on `options.cpus` workers."""
    (dispatcher, run), rng = create_dispatcher(space, options), np.random.default_rng(options.seed)
    pool, cores = WorkerPool(ResourceRequest()), Resources(options.cpus, 0)
    info = initialize_worker("node", options.cpus, math.inf, 0)
    pool.workers += [Worker(0, info=info) for _ in range(options.cpus)]
    parallelism = pool.get_parallelism(ClusterResources(cores, cores))
    now, running, durations, sizes, order = 0.0, [], [], [], count()
    while True:
        dispatcher.plan_trials(parallelism)
        while dispatcher.pending_count and (slot := pool.find_slot()):
            task = dispatcher.take_slot_task(slot)
            (end_epoch, seconds), slot.worker.is_busy = estimate_task(task, model), True
            durations.append(seconds * rng.choice(model.ratios))
            sizes.append(len(task.trials))
            heapq.heappush(
                running, (now + durations[-1], next(order), slot.worker, task, end_epoch)
            )
        if not running:
            break
        now, _, worker, task, end_epoch = heapq.heappop(running)
        worker.is_busy, epochs = False, (task.epochs.start_epoch, end_epoch)
        curves = {t.number: get_curve(t.config, t.seed_key[1], *epochs) for t in task.trials}
        updates = [TrialUpdate(number, curve, b"", {}, {}) for number, curve in curves.items()]
        dispatcher.record_results(updates, WorkerId("node", "cpu", ""))
    best = create_search(options, space, {"ae": space}).select_best(run.state.trials)
    utilisation, concurrency = sum(durations) / now / options.cpus, run.state.schedule.concurrency
    return SimulationResult(best, concurrency, now, utilisation, len(sizes), float(np.mean(sizes)))


def check_prediction(worker_count: int, work_directory: Path) -> None:
    """Simulate a real search from its learning curves, with the task times of another."""
    run = task_times.run_timed_search(worker_count, task_times.CHECK_SEED, work_directory)
    curves = {(trial.config, trial.seed): trial.curve for trial in run.state.trials}

    def get_curve(config: Config, seed: int, start: int, end: int) -> dict[str, list]:
        curve = curves[config, seed]
        is_selected = (curve["epoch"] > start) & (curve["epoch"] <= end)
        return {name: values[is_selected].tolist() for name, values in curve.items()}

    options = SearchOptions(
        trials=task_times.TRIAL_COUNT, cpus=worker_count, seed=task_times.CHECK_SEED
    )
    predicted = simulate_search(
        run.space, options, get_curve, TaskTimeModel.fit(worker_count)
    ).seconds
    events = task_times.read_task_events(run)
    measured = events[-1]["seconds"] - min(e["seconds"] - e["task_seconds"] for e in events)
    print(
        f"| {worker_count} | {predicted:.1f} | {measured:.1f} | {predicted / measured - 1:+.0%} |"
    )


def simulate_cases(trial_count: int, repeat_count: int) -> None:
    surrogates = [*map(Surrogate, read_scans("multi").values())]
    space, model = task_times.build_timed_space(), TaskTimeModel.fit(2)
    print("| Workers | Concurrency | Seconds | Utilisation | Pack size | Tasks/s | Regret |")
    print("|--:|" + "--:|" * 6)
    for worker_count, concurrency in CASES:
        rows = []
        for seed, (surrogate, _) in enumerate(product(surrogates, range(repeat_count))):
            options = SearchOptions(
                trials=trial_count, cpus=worker_count, concurrency=concurrency, seed=seed
            )
            result = simulate_search(space, options, surrogate.get_curve, model)
            rows.append(
                vars(result) | {"regret": 1000 * surrogate.compute_regret(result.best_config)}
            )
        table = pd.DataFrame(rows).drop(columns="best_config")
        mean = table.mean()
        print(
            f"| {worker_count} | {mean.concurrency:.0f} | {mean.seconds:.1f} "
            f"| {mean.utilisation:.0%} | {mean.pack_size:.1f} "
            f"| {mean.task_count / mean.seconds:.0f} "
            f"| {mean.regret:.1f} ± {table.regret.sem():.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare with 1 and 2 real workers")
    parser.add_argument("--repeats", type=int, default=2, help="per stored scan")
    parser.add_argument("--work", type=Path, default=Path("runs/task-times"))
    arguments = parser.parse_args()
    if not arguments.check:
        simulate_cases(TRIAL_COUNT, arguments.repeats)
        return
    print("| Workers | Simulated seconds | Measured seconds | Error |\n|--:|--:|--:|--:|")
    for worker_count in (1, 2):
        check_prediction(worker_count, arguments.work)


if __name__ == "__main__":
    main()
