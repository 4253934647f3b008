"""Train one ICVAE-DNN configuration with many seeds in this process, and score other rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.engine.device import Hardware
from raysearch.models import icvae_dnn
from raysearch.models.base import Member
from raysearch.models.trainer import EpochRange, train_pack
from raysearch.problem import ALL_ROWS, Fold, Problem

BOUNDED_SPACE = Path(__file__).with_name("icvae-dnn-bounded.yaml")
PLAIN_DNN = {"oversampler": "none", "initialisation": "random"}
"""The parameters that reduce an ICVAE-DNN to a plain DNN."""


@dataclass(frozen=True, eq=False)
class RowScores:
    """One model's predictions for some rows."""

    score: NDArray  # (rows,): the log-odds of an attack
    attack_class: NDArray  # (rows,): the most probable class other than normal
    generated: dict[str, dict[str, int]] | None = None


def train_and_score(
    problem: Problem,
    parameters: dict[str, Any],
    seed_count: int,
    fold: Fold,
    epochs: int,
    rows: NDArray,
) -> list[RowScores]:
    """Score `rows` with each seed: a refit at its last epoch, others at their best AUC."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    config = icvae_dnn.CONFIG(**parameters)
    # No search uses this seed key, so the results have no selection bias.
    members = [Member(config, (problem.seed + 1, seed)) for seed in range(seed_count)]
    epoch_range = EpochRange(
        0, epochs, epochs if fold == ALL_ROWS else problem.space.validate_every
    )
    data = problem.build_training_data(config.scaling, fold)
    evaluation, hardware = problem.evaluation_config, Hardware.from_precision("cpu", "auto")
    results = train_pack(icvae_dnn, members, data, epoch_range, evaluation, hardware)
    x = torch.from_numpy(problem.encode_rows(config.scaling, fold, rows).x)
    models = [result.model for result in results]
    scores = icvae_dnn.create_scorer([config] * len(members), models, x.shape[1]).score(x)
    assert scores.logits is not None
    return [
        RowScores(values.numpy(), logits[1:].argmax(0).numpy() + 1, result.notes["generated"])
        for values, logits, result in zip(scores.values, scores.logits, results, strict=True)
    ]


def format_percent(values: NDArray | list[float]) -> str:
    """Format the mean of `values` in percent, with the standard deviation of several."""
    std = f" ±{100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.1f}{std}"
