"""The executor that trains in the calling process, without Ray."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from raysearch.engine.device import Hardware
from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.executor import ProgressListener
from raysearch.execution.packing import PackCapacity
from raysearch.execution.task import run_task
from raysearch.options import RunOptions
from raysearch.problem import Problem
from raysearch.storage.event_log import WorkerId
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.strategy import Parallelism, Strategy
from raysearch.tuning.trial import Trial


@dataclass(frozen=True)
class InProcessExecutor:
    problems: Mapping[str, Problem]
    run_directory: RunDirectory
    options: RunOptions
    progress: ProgressListener
    capacity: PackCapacity = PackCapacity(16, math.inf, math.inf)  # noqa: RUF009
    task_seconds: float = math.inf

    def execute(self, strategy: Strategy) -> Sequence[Trial]:
        dispatcher = Dispatcher(strategy, self.problems, self.run_directory, self.options)
        load_data = cache(dispatcher.load_data)
        hardware = Hardware.from_precision("cpu", self.options.precision)
        dispatcher.plan_trials(Parallelism())
        while not dispatcher.is_finished:
            task = dispatcher.take_task(self.capacity, self.capacity.max_members, self.task_seconds)
            updates = run_task(task, *load_data(task.data_key), hardware)
            dispatcher.record_results(
                updates, WorkerId("local", hardware.device, hardware.precision)
            )
            self.progress.update()
            dispatcher.plan_trials(Parallelism())
        return dispatcher.trials
