"""Detection of attack types that are absent from training: python -m results.icvae_dnn_unseen.

Each of three groups of types is removed from KDDTrain+_20Percent in turn, and searches run on the
remaining rows. The group's rows in KDDTrain+ are then scored against the normal rows of KDDTrain+
that are not in the subset. No test file is used.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import raysearch
from benchmarks.cache import create_cache_directory
from raysearch.data import DataOptions, load_dataset
from raysearch.data.datasets.download import get_dataset_directory
from raysearch.data.datasets.nsl_kdd import MIRROR
from raysearch.data.formats.kdd import KDD_FEATURES
from raysearch.problem import Problem
from raysearch.tuning.space_loader import load_space
from results.icvae_dnn_seeds import BOUNDED_SPACE, PLAIN_DNN, format_percent, train_and_score

GROUPS = (
    ("ipsweep", "back", "pod", "guess_passwd", "buffer_overflow"),
    ("satan", "smurf", "land", "warezmaster", "rootkit"),
    ("portsweep", "nmap", "teardrop", "warezclient", "imap"),
)
SUBSET_ROW_COUNT = 25_192
"""KDDTrain+_20Percent is the start of KDDTrain+."""
FPRS = (0.01, 0.027, 0.05)
TRIAL_COUNT, SEED_COUNT = 24, 5


def read_training_file() -> pd.DataFrame:
    (path,) = MIRROR.fetch(["KDDTrain+.txt"], get_dataset_directory("nsl-kdd", DataOptions()))
    flows = pd.read_csv(path, names=[*KDD_FEATURES, "label"], usecols=range(42))
    dataset = load_dataset("nsl-kdd")
    attack_classes = np.array(dataset.classes)[dataset.row_class[: len(flows)]]
    return flows.assign(attack_cat=attack_classes)


def compute_mean_tpr(score: NDArray, types: NDArray) -> list[float]:
    """Return the mean detection rate over attack types, at each of `FPRS`."""
    thresholds = np.quantile(score[types == 0], 1 - np.array(FPRS))
    is_alert = score[:, None] > thresholds
    return np.mean([is_alert[types == t].mean(0) for t in np.unique(types)[1:]], 0).tolist()


def evaluate_group(group: tuple[str, ...], output_directory: Path) -> dict[str, list[list[float]]]:
    """Return each model's detection rates (seeds, FPRS) with `group` held out."""
    flows = read_training_file()
    is_held_out, is_in_subset = flows["label"].isin(group), flows.index < SUBSET_ROW_COUNT
    seen = flows[is_in_subset & ~is_held_out]
    unseen = flows[is_held_out | (~is_in_subset & (flows["label"] == "normal"))]
    space = load_space(BOUNDED_SPACE)
    icvae_space = space.model_dump(mode="json")
    icvae_parameters = ("icvae_learning_rate", "kl_weight", "k")
    items = icvae_space["parameters"].items()
    dnn_parameters = {n: values for n, values in items if n not in icvae_parameters}
    dnn_space = icvae_space | {"parameters": dnn_parameters | PLAIN_DNN}

    def search_best_config(name: str, search_space: dict) -> dict:
        options = {"space": search_space, "trials": TRIAL_COUNT, "out": output_directory / name}
        return raysearch.search(seen, test=unseen, **options).summary["best"]["config"]

    best_config = search_best_config("icvae-dnn", icvae_space)
    models = {
        "plain DNN: 80-40-20-10, min-max": PLAIN_DNN,
        "plain DNN, searched": search_best_config("dnn", dnn_space),
        "ICVAE-DNN, searched": best_config,
        "the same with random oversampling": best_config | {"oversampler": "random"},
        "the same with no oversampling": best_config | {"oversampler": "none"},
    }
    problem = Problem(load_dataset(seen, DataOptions(test=unseen)), space, 0)
    (rows,) = problem.dataset.tests.values()
    return {
        name: [
            compute_mean_tpr(scores.score, problem.dataset.row_type[rows])
            for scores in train_and_score(problem, parameters, SEED_COUNT, None, space.epochs, rows)
        ]
        for name, parameters in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/unseen", help="Finished work resumes.")
    output_directory, by_group = create_cache_directory(parser.parse_args().out, __file__), []
    for group in GROUPS:
        if not (path := output_directory / group[0] / "detection.json").exists():
            path.write_text(json.dumps(evaluate_group(group, path.parent)))
        by_group.append(json.loads(path.read_text()))

    print("| Detected, %, at an FPR of |", *(f"{rate:.1%} |" for rate in FPRS))
    print("|---|" + "--:|" * len(FPRS))
    for name in by_group[0]:
        by_seed = np.mean([tprs[name] for tprs in by_group], 0)
        print(f"| {name} |", *(f"{format_percent(column)} |" for column in by_seed.T))


if __name__ == "__main__":
    main()
