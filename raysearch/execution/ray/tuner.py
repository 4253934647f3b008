"""The executor that trains on Ray Tune."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ray import tune

from raysearch.execution.dispatcher import Dispatcher
from raysearch.execution.executor import ProgressListener
from raysearch.execution.ray.cluster import Cluster
from raysearch.execution.ray.patching import override_environment
from raysearch.execution.ray.searcher import PackSearcher
from raysearch.execution.ray.session import open_ray_session
from raysearch.execution.ray.trainable import PackTrainable
from raysearch.execution.ray.tune_patches import report_worker_failures, use_lean_controller
from raysearch.execution.resources import ResourceRequest
from raysearch.execution.worker_pool import WorkerPool
from raysearch.options import RunOptions
from raysearch.problem import Problem
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.strategy import Strategy
from raysearch.tuning.trial import Trial

TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    # The searcher counts slots itself. At Tune's limit of one, a starting worker blocks tasks.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}


@dataclass(frozen=True)
class RayExecutor:
    problems: Mapping[str, Problem]
    run_directory: RunDirectory
    options: RunOptions
    progress: ProgressListener
    on_startup: Callable[[], None] = lambda: None
    """Called while the first workers import their libraries."""

    def execute(self, strategy: Strategy) -> Sequence[Trial]:
        dispatcher = Dispatcher(strategy, self.problems, self.run_directory, self.options)
        request = ResourceRequest(self.options.cpus, self.options.gpus_per_trial)
        with open_ray_session(self.options.address, self.options.cpus) as cluster_config:
            cluster = Cluster(cluster_config, self.progress.log_message)
            cluster.wait_for_resources(request, dispatcher.remaining_seconds)
            self._run_tuner(PackSearcher(dispatcher, cluster, WorkerPool(request), self.progress))
        return dispatcher.trials

    def _run_tuner(self, searcher: PackSearcher) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="raysearch-") as storage_path,
            self.run_directory.commit_in_background(),
            override_environment(**TUNE_ENVIRONMENT),
            _silence_logger("ray.tune"),
            use_lean_controller(searcher.prefetch_data, self.on_startup),
            report_worker_failures(searcher.enqueue_result),
        ):
            tune.Tuner(
                PackTrainable,
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda _: "pack",
                ),
                run_config=tune.RunConfig(
                    storage_path=storage_path,
                    verbose=0,
                    stop=_SearcherStopper(searcher),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()


@dataclass(eq=False)
class _SearcherStopper(tune.Stopper):
    """Stops when the searcher has finished. Tune would wait for workers that are still starting."""

    searcher: PackSearcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.searcher.is_finished


@contextmanager
def _silence_logger(name: str) -> Iterator[None]:
    level = (logger := logging.getLogger(name)).level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
