"""A scan or a search on stock Ray Tune: python -m benchmarks.peers.tune scan|search DATA SPACE.

One trial per core, on reused actors, without Tune's loggers. A search is OptunaSearch with ASHA.
It gets raysearch's data, metrics and worker settings, so that only the search and the training
differ. Its last line of output is JSON: each trial's last report, and every report's time, MCC
and configuration.
"""

import argparse
import copy
import json
import os
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
import torch
from ray import tune

from benchmarks.peers.autoencoder import Autoencoder
from benchmarks.peers.icvae_dnn import IcvaeDnn
from raysearch.execution.ray.node_patches import restrict_to_loopback, use_ephemeral_token
from raysearch.models.base import EncodedSplit, Member, TrainingData
from raysearch.models.validation import EvaluationConfig, Validator
from raysearch.tuning.space import Range, Space

if TYPE_CHECKING:
    import optuna

    from raysearch.problem import Problem

LEARNERS = {"ae": Autoencoder, "icvae-dnn": IcvaeDnn}


def train_trial(
    point: dict[str, Any],
    space: Space,
    evaluation_config: EvaluationConfig,
    data: Mapping[str, TrainingData],
    tests: Mapping[str, EncodedSplit],
) -> None:
    """Report the metrics at the best validation AUC so far, as a raysearch trial does."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(point["seed"])
    config = space.family.CONFIG(**point["config"])
    learner = LEARNERS[space.model](config, data[config.scaling])
    validator, best = Validator(data[config.scaling].validation, evaluation_config), {"auc": -1.0}
    member = Member(config, (0, 0), total_epochs=space.epochs)
    for epoch in range(1, space.epochs + 1):
        if config.decay_fraction:
            learner.scale_learning_rate(member.compute_rate_factor(epoch))
        learner.train_epoch(epoch)
        if epoch % space.validate_every and epoch < space.epochs:
            continue
        if (metrics := validator.evaluate(learner.score(validator.x))[0])["auc"] > best["auc"]:
            best, weights = metrics, copy.deepcopy(learner.model.state_dict())
        report = {"epoch": epoch, "auc": best["auc"], "mcc": best.get("mcc", -1)}
        if tests and epoch == space.epochs:
            learner.model.load_state_dict(weights)
            test = Validator(tests[config.scaling], evaluation_config)
            chosen = [s for s in learner.score(test.x) if s.choice.items() <= best.items()]
            report["test_auc"] = test.evaluate(chosen)[0]["auc"]
        tune.report(report)


def suggest_config(space: Space, trial: "optuna.Trial") -> dict[str, Any]:
    """Suggest the latent size last, because its range depends on the widths."""
    varied = {}
    for name, values in sorted(
        space.varied_parameters.items(), key=lambda item: item[0] == "latent"
    ):
        if not isinstance(values, Range):
            varied[name] = trial.suggest_categorical(name, values)
        elif name == "latent":
            high = min(values.high, space.build_config(varied).latent_limit - 1)
            varied[name] = trial.suggest_int(name, values.low, high, log=values.is_log_scale)
        else:
            suggest = trial.suggest_int if values.is_integer else trial.suggest_float
            varied[name] = suggest(name, values.low, values.high, log=values.is_log_scale)
    return {"config": space.build_config(varied).model_dump(), "seed": trial.number}


def build_search_settings(space: Space, arguments: argparse.Namespace) -> dict[str, Any]:
    from ray.tune.search.optuna import OptunaSearch

    from raysearch.tuning.pruner import SuccessiveHalving

    pruner = SuccessiveHalving.from_name("asha", space)
    objective = {"metric": "mcc", "mode": "max"}
    return {
        "search_alg": OptunaSearch(
            partial(suggest_config, space), seed=arguments.seed, **objective
        ),
        "scheduler": tune.schedulers.ASHAScheduler(
            "epoch",
            max_t=space.epochs,
            grace_period=pruner.rungs[0],
            reduction_factor=pruner.reduction_factor,
            **objective,
        ),
        "num_samples": arguments.trials,
        "time_budget_s": arguments.seconds,
        "max_concurrent_trials": int(ray.cluster_resources()["CPU"]),
    }


class Timeline(tune.Callback):
    def __init__(self) -> None:
        self.reports: list[tuple[float, float, dict]] = []

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict) -> None:
        self.reports.append((time.time(), result["mcc"], trial.config["config"]))


def time_baselines(problem: "Problem") -> float:
    """Return the seconds of the baselines that raysearch fits and tests after a search."""
    started_at = time.perf_counter()
    from raysearch.detector.prediction import Predictions
    from raysearch.evaluation.baselines import evaluate_baselines

    score = torch.rand(len(problem.dataset.test)).double().numpy()
    evaluate_baselines([problem], Predictions(score, score > 0.5, score > 1, None, None, None))
    return time.perf_counter() - started_at


def main() -> None:
    from raysearch.data import load_dataset
    from raysearch.problem import Problem
    from raysearch.tuning.space_loader import load_space

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["scan", "search"])
    parser.add_argument("data")
    parser.add_argument("space")
    for name, default in {"trials": -1, "seconds": None, "seed": 0, "cpus": None}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--baselines", action="store_true", help="then fit raysearch's baselines")
    arguments = parser.parse_args()

    problem = Problem(
        load_dataset(arguments.data, seed=arguments.seed),
        load_space(arguments.space),
        arguments.seed,
    )
    space, is_scan, timeline = problem.space, arguments.command == "scan", Timeline()
    data = {
        scaling: problem.build_training_data(scaling, None)
        for scaling in space.get_values("scaling")
    }
    tests = {scaling: problem.encode_test(scaling, None) for scaling in data if is_scan}
    grid = is_scan and {
        "config": tune.grid_search([config.model_dump() for config in space.iter_grid()]),
        "seed": tune.grid_search(list(range(space.seeds))),
    }
    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0"}
    with (
        restrict_to_loopback(),
        use_ephemeral_token(),
        tempfile.TemporaryDirectory() as storage_path,
    ):
        ray.init("local", num_cpus=arguments.cpus, num_gpus=0, include_dashboard=False)
        settings = {} if is_scan else build_search_settings(space, arguments)
        shared = {
            "space": space,
            "evaluation_config": problem.evaluation_config,
            "data": data,
            "tests": tests,
        }
        results = tune.Tuner(
            tune.with_parameters(train_trial, **shared),
            param_space=grid or None,
            tune_config=tune.TuneConfig(reuse_actors=True, **settings),
            run_config=tune.RunConfig(storage_path=storage_path, verbose=0, callbacks=[timeline]),
        ).fit()
        ray.shutdown()
    if results.errors:
        raise results.errors[0]
    names = ("epoch", "auc", "mcc", "test_auc")
    trials = [{name: (result.metrics or {}).get(name) for name in names} for result in results]
    output = {"trials": trials, "timeline": timeline.reports}
    print(
        json.dumps(output | {"baseline_seconds": arguments.baselines and time_baselines(problem)})
    )


if __name__ == "__main__":
    main()
