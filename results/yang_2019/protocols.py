"""Train every model under one protocol, and compute its confusion matrices on the test sets."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.metrics.binary import select_threshold
from raysearch.metrics.confusion import compute_confusion_matrix
from raysearch.metrics.thresholds import ThresholdMetrics, ThresholdPolicy
from raysearch.problem import ALL_ROWS, Fold, Problem
from results.icvae_dnn_seeds import PLAIN_DNN, RowScores, train_and_score
from results.yang_2019.baselines import BASELINES

NETWORKS = {
    "ROS-DNN": PLAIN_DNN | {"oversampler": "random"},
    "SMOTE-DNN": PLAIN_DNN | {"oversampler": "smote"},
    "ADASYN-DNN": PLAIN_DNN | {"oversampler": "adasyn"},
    "DNN": PLAIN_DNN,
    "ICVAE-DNN": {},
}
PAPER_FPR_POLICY = ThresholdPolicy("max-fpr", 0.027)
SPACE_POLICY_KEY, PAPER_FPR_KEY = "own", "paper's false alarms"
"""The keys under which cached records store the space's policy and `PAPER_FPR_POLICY`."""

Record = dict[str, Any]
"""`confusions[threshold policy][test set]` is (seeds, classes, classes), beside `generated`."""


@dataclass(frozen=True, eq=False)
class Protocol:
    """With `fold` ALL_ROWS nothing is tuned; with None, scaling and threshold are."""

    problem: Problem
    fold: Fold
    config: dict[str, Any]
    epochs: int
    seed_count: int

    def load_records(self, directory: Path) -> dict[str, Record]:
        """Return each model's record. Records are cached in `directory`."""
        trainers: dict[str, Callable[[], list[RowScores]]]
        trainers = {name: partial(self._train_baseline, name) for name in BASELINES}
        trainers |= {name: partial(self._train_network, name) for name in NETWORKS}
        directory.mkdir(parents=True, exist_ok=True)
        for name, train_model in trainers.items():
            if not (path := directory / f"{name}.json").exists():
                path.write_text(json.dumps(self._build_record(train_model())))
        return {name: json.loads((directory / f"{name}.json").read_text()) for name in trainers}

    @property
    def _row_sets(self) -> list[NDArray]:
        """The rows that models score: validation, then each test set."""
        return [self.problem.get_split(self.fold).validation, *self.problem.dataset.tests.values()]

    def _train_network(self, name: str) -> list[RowScores]:
        parameters, rows = self.config | NETWORKS[name], np.concatenate(self._row_sets)
        return train_and_score(
            self.problem, parameters, self.seed_count, self.fold, self.epochs, rows
        )

    def _train_baseline(self, name: str) -> list[RowScores]:
        (run_baseline, seed_count), problem = BASELINES[name], self.problem

        def score_rows(scaling: str, seed: int) -> RowScores:
            train = problem.encode_rows(scaling, self.fold, problem.get_split(self.fold).train)
            x = problem.encode_rows(scaling, self.fold, np.concatenate(self._row_sets)).x
            return run_baseline(train, seed, x)

        policy = problem.evaluation_config.policy
        first_seed = {name: score_rows(name, 0) for name in problem.space.get_values("scaling")}
        mccs = {n: self._select_threshold(s, policy).mcc.item() for n, s in first_seed.items()}
        scaling = max(mccs, key=mccs.__getitem__)
        return [first_seed[scaling], *(score_rows(scaling, seed) for seed in range(1, seed_count))]

    def _select_threshold(self, scores: RowScores, policy: ThresholdPolicy) -> ThresholdMetrics:
        split = self.problem.get_split(self.fold)
        is_attack = self.problem.dataset.row_class[split.validation] > 0
        return select_threshold(scores.score[: len(is_attack)], is_attack, split.weight, policy)

    def _build_record(self, by_seed: list[RowScores]) -> Record:
        policies = {SPACE_POLICY_KEY: self.problem.evaluation_config.policy}
        if self.fold != ALL_ROWS:
            policies[PAPER_FPR_KEY] = PAPER_FPR_POLICY
        confusions = {
            name: self._compute_confusions(by_seed, policy) for name, policy in policies.items()
        }
        return {"confusions": confusions, "generated": [scores.generated for scores in by_seed]}

    def _compute_confusions(
        self, by_seed: list[RowScores], policy: ThresholdPolicy
    ) -> dict[str, list]:
        dataset, ends = self.problem.dataset, np.cumsum([len(rows) for rows in self._row_sets])
        confusions: dict[str, list] = {name: [] for name in dataset.tests}
        for scores in by_seed:
            is_alert = scores.score > self._select_threshold(scores, policy).threshold.item()
            by_test = np.split(scores.attack_class * is_alert, ends)[1:-1]
            for (name, rows), predicted in zip(dataset.tests.items(), by_test, strict=True):
                counts = compute_confusion_matrix(
                    dataset.row_class[rows], predicted, len(dataset.classes)
                )
                confusions[name].append(counts.tolist())
        return confusions
