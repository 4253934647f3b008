import math
import os
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import raysearch


@pytest.fixture(scope="session")
def data_dir():
    """The directory of real data sets."""
    if not os.environ.get("RAYSEARCH_DATA"):
        pytest.skip("RAYSEARCH_DATA does not name a directory of real data")
    return Path(os.environ["RAYSEARCH_DATA"]).resolve()


@pytest.fixture(scope="session")
def in_process_executor():
    """A context manager in which commands train in this process, which saves Ray's start-up.

    After `max_tasks` tasks, the run is interrupted as by Ctrl-C.
    """
    import torch

    from raysearch.execution.in_process import InProcessExecutor
    from raysearch.execution.packing import PackCapacity
    from raysearch.workflows.run import EXECUTOR_FACTORY

    torch.set_num_threads(1)

    def use_executor(max_members=16, task_seconds=math.inf, max_tasks=math.inf):
        def create_executor(problems, run_directory, options, _):
            task_numbers = count(1)

            def count_task():
                if next(task_numbers) >= max_tasks:
                    raise KeyboardInterrupt

            progress = SimpleNamespace(update=count_task)
            options = options.model_copy(update={"precision": "fp32"})  # The same on every CPU
            capacity = PackCapacity(max_members, math.inf, math.inf)
            limits = {"capacity": capacity, "task_seconds": task_seconds}
            return InProcessExecutor(problems, run_directory, options, progress, **limits)

        return EXECUTOR_FACTORY.set(create_executor)

    return use_executor


@pytest.fixture(scope="session")
def demo_search(in_process_executor, tmp_path_factory):
    with in_process_executor():
        return raysearch.search(
            model="ae", trials=12, epochs=9, out=tmp_path_factory.mktemp("search")
        )


@pytest.fixture(scope="session")
def demo_scan(in_process_executor, tmp_path_factory):
    """Latent sizes 1 to 7, four seeds each."""
    space = Path(__file__).with_name("quick-scan.yaml")
    with in_process_executor():
        return raysearch.scan(space=space, width=16, seeds=4, out=tmp_path_factory.mktemp("scan"))
