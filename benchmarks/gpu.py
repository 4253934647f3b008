"""Packs against other ways to train on one GPU: python -m benchmarks.gpu.

Needs neither Ray nor Optuna. In a study, both sides keep the data on the GPU, validate with the
same code, and keep each best model. Packs also write their checkpoints to bytes.
"""

import argparse
import copy
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean, stdev
from threading import Barrier

import psutil
import torch

from benchmarks.gpu_steps import StepBenchmark
from benchmarks.peers.autoencoder import Autoencoder
from benchmarks.peers.icvae_dnn import IcvaeDnn
from raysearch.data import load_dataset
from raysearch.engine.device import Hardware
from raysearch.execution.packing import TrialQueue
from raysearch.execution.task import PackTask, TrialTask, run_task
from raysearch.execution.worker_info import initialize_worker
from raysearch.models.trainer import EpochRange
from raysearch.models.validation import Validator
from raysearch.problem import Problem
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.strategies.grid import GridSearch
from raysearch.tuning.trial import Trial

STUDIES = {"ae": ("nsl-kdd-song", "song-2021"), "icvae-dnn": ("nsl-kdd", "icvae-dnn-latent")}
"""Each family's data set and space."""
PROCESS_COUNT = 4

Aucs = dict[int, float]
"""The best validation AUC, by trial number."""


class Study:
    """The full grid of one family's space."""

    def __init__(self, model: str, arguments: argparse.Namespace, gpu_fraction: float = 1) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        data_name, space_name = STUDIES[model]
        overrides = {"epochs": arguments.epochs} if arguments.epochs else {}
        space = load_space(space_name, seeds=arguments.seeds, **overrides)
        self.problem = Problem(load_dataset(arguments.data or data_name), space, 0)
        self.hardware = Hardware.from_precision(arguments.device, arguments.precision)
        jobs = GridSearch(self.problem.space).plan_round([]).start
        self.trials = [Trial(number, **vars(job)) for number, job in enumerate(jobs)]
        self._data_key = self.trials[0].config.scaling, None
        self.data = self.problem.build_training_data(*self._data_key)
        for split in (self.data.train, self.data.validation):
            split.x.flags.writeable = False  # As in Ray's object store, so it stays on the GPU.
        memory_bytes = psutil.virtual_memory().available
        gpu_fraction *= self.hardware.is_gpu
        self._capacity = initialize_worker("", 1, memory_bytes, gpu_fraction).capacity

    def train_packs(self, trials: Sequence[Trial], epochs: int) -> Aucs:
        problem, (row_count, input_count), aucs = self.problem, self.data.train.x.shape, {}
        queue = TrialQueue(
            lambda trial: trial.config.pack_key,
            lambda trial: trial.config.estimate_memory(input_count, row_count),
        )
        queue.add(trials)
        settings = EpochRange(0, epochs, problem.space.validate_every), problem.evaluation_config
        while queue:
            pack = queue.take_pack(self._capacity, len(queue))
            members = [TrialTask(t.number, t.config, (0, t.seed), epochs, None, b"") for t in pack]
            task = PackTask(problem.space.model, members, self._data_key, *settings, "auto")
            for update in run_task(task, self.data, None, self.hardware):
                aucs[update.trial] = max(update.curve["auc"])
        return aucs

    def train_serially(self, trials: Sequence[Trial], epochs: int) -> Aucs:
        return {trial.number: self._train_trial(trial, epochs) for trial in trials}

    def _train_trial(self, trial: Trial, epochs: int) -> float:
        torch.manual_seed(trial.seed)
        validator = Validator(self.data.validation, self.problem.evaluation_config, self.hardware)
        learner_type = IcvaeDnn if self.problem.space.family.SUPERVISED else Autoencoder
        learner = learner_type(trial.config, self.data, self.hardware.device)
        best = 0.0, learner.model
        for epoch in range(1, epochs + 1):
            learner.train_epoch(epoch)
            if epoch % self.problem.space.validate_every and epoch < epochs:
                continue
            if (auc := validator.evaluate(learner.score(validator.x))[0]["auc"]) > best[0]:
                best = auc, copy.deepcopy(learner.model)
        return best[0]


def time_call(train: Callable[..., Aucs], *arguments: object) -> tuple[float, Aucs]:
    """Each way to train ends with a transfer to the host, so no kernel is left running."""
    started_at = time.perf_counter()
    aucs = train(*arguments)
    return time.perf_counter() - started_at, aucs


def train_share(
    model: str, arguments: argparse.Namespace, index: int, barrier: Barrier
) -> tuple[float, Aucs]:
    """Train every fourth seed, as a worker with a quarter of the GPU would."""
    study = Study(model, arguments, 1 / PROCESS_COUNT)
    trials = [trial for trial in study.trials if trial.seed % PROCESS_COUNT == index]
    study.train_packs(trials, 1)
    barrier.wait(300)
    return time_call(study.train_packs, trials, study.problem.space.epochs)


def train_in_processes(model: str, arguments: argparse.Namespace) -> tuple[float, Aucs]:
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(PROCESS_COUNT, context) as pool:
        barrier = manager.Barrier(PROCESS_COUNT)
        futures = [
            pool.submit(train_share, model, arguments, i, barrier) for i in range(PROCESS_COUNT)
        ]
        seconds, shares = zip(*(future.result() for future in futures), strict=True)
    return max(seconds), {number: auc for share in shares for number, auc in share.items()}


def print_study(model: str, study: Study, arguments: argparse.Namespace) -> None:
    trials, epochs = study.trials, study.problem.space.epochs
    sample = [
        trials[(2 * i + 1) * len(trials) // (2 * arguments.alone)] for i in range(arguments.alone)
    ]
    study.train_serially(sample[:1], 1)
    results = {"one at a time": time_call(study.train_serially, sample, epochs)}
    warm_up_seconds, _ = time_call(study.train_packs, trials, 1)
    results["packs"] = time_call(study.train_packs, trials, epochs)
    if "processes" in arguments.parts:
        torch.cuda.empty_cache()
        results[f"packs, {PROCESS_COUNT} processes"] = train_in_processes(model, arguments)

    print(f"\n{model}: {epochs} epochs, after one epoch of warm-up in {warm_up_seconds:.1f} s\n")
    print("| | Trials | Seconds | Seconds per trial | Speed | AUC of the sample | AUC of all |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (seconds, aucs) in results.items():
        speed = results["one at a time"][0] / len(sample) / (seconds / len(aucs))
        groups = [aucs[trial.number] for trial in sample], [*aucs.values()]
        means = " | ".join(f"{fmean(g):.4f} ± {stdev(g) if len(g) > 1 else 0:.4f}" for g in groups)
        timing = f"{seconds:.1f} | {seconds / len(aucs):.3f} | {speed:.0f}x"
        print(f"| {name} | {len(aucs)} | {timing} | {means} |", flush=True)


def print_steps(model: str, study: Study, arguments: argparse.Namespace) -> None:
    print(f"\n| {model} | Members | µs per member and step | MB | Of the bandwidth |")
    print("|---|--:|--:|--:|--:|")
    vmap_size = max(arguments.sizes) if "vmap" in arguments.parts else 0
    for row in StepBenchmark(model, study.data, study.hardware).measure_rows(
        arguments.sizes, vmap_size
    ):
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parts = ["study", "processes", "steps", "vmap"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="default: NSL-KDD")
    parser.add_argument("--models", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--epochs", type=int, help="default: the space's")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--alone", type=int, default=6, help="trials to train one at a time")
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 64, 512], help="of packs")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the benchmark without one, add --device cpu.")

    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "one CPU core"
    precision = Hardware.from_precision(arguments.device, arguments.precision).precision
    print(f"{name}, torch {torch.__version__}; packs in {precision}")
    for model in arguments.models:
        study = Study(model, arguments)
        if "study" in arguments.parts:
            print_study(model, study, arguments)
        if "steps" in arguments.parts:
            print_steps(model, study, arguments)


if __name__ == "__main__":
    main()
