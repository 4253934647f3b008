"""A pack's task as it is sent to a worker, and the function that runs it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from raysearch.data import subsample_evenly
from raysearch.engine.cutoff import CUTOFF, GRACE_SECONDS, Cutoff
from raysearch.engine.device import Hardware
from raysearch.engine.serialization import deserialize_checkpoint, serialize_checkpoint
from raysearch.errors import RunError
from raysearch.metrics.binary import Metrics, compute_count_metrics
from raysearch.metrics.confusion import ConfusionCounts, compute_alert_rates
from raysearch.models import get_family
from raysearch.models.base import Config, EncodedSplit, Member, Scorer, Scores, TrainingData
from raysearch.models.scoring_cost import estimate_scoring_seconds
from raysearch.models.trainer import EpochRange, TrainingResult, train_pack
from raysearch.models.validation import Evaluation, EvaluationConfig, Validator
from raysearch.options import Precision
from raysearch.tuning.trial import TrialUpdate, compute_checksum

DataKey = tuple[str, str, int | None]
"""The model, the scaling and the fold that a pack's data is encoded with."""
MIN_SAMPLE_SECONDS, MIN_SAMPLE_ROWS = 1, 256
"""The least time and rows for a validation that is sampled to meet a task's cut-off."""


@dataclass(frozen=True)
class TrialTask:
    number: int
    config: Config
    seed_key: tuple[int, int]
    total_epochs: int
    best: Evaluation | None
    checkpoint: bytes
    checksum: str = ""
    """That of `checkpoint`, if the log has one."""


@dataclass(frozen=True)
class PackTask:
    model: str
    trials: Sequence[TrialTask]
    data_key: DataKey
    epochs: EpochRange
    evaluation_config: EvaluationConfig
    precision: Precision
    test_class_names: tuple[str, ...] = ()
    """The training classes, then those that only test rows have."""
    cutoff_seconds: float | None = None
    """When to validate and stop even within an epoch, which then counts as a whole one."""


def load_members(task: PackTask) -> list[Member]:
    return [
        Member(t.config, t.seed_key, deserialize_checkpoint(t.checkpoint, "state"), t.total_epochs)
        for t in task.trials
    ]


def run_task(
    task: PackTask, data: TrainingData, test: EncodedSplit | None, hardware: Hardware
) -> list[TrialUpdate]:
    """Train the pack. With `test`, also score each trial that completes on those rows."""
    family, trials = get_family(task.model), task.trials
    for trial in trials:
        if trial.checksum and compute_checksum(trial.checkpoint) != trial.checksum:
            raise RunError(
                f"The checkpoint of trial {trial.number} is damaged. Run the same command with "
                "the same --out to train it again."
            )
    previous = [
        TrainingResult(t.best, deserialize_checkpoint(t.checkpoint, "model")) for t in trials
    ]
    epochs = task.epochs
    if not hardware.is_gpu and (sample := _sample_for_cutoff(task, data)):
        data, epochs = sample, replace(epochs, target_epoch=epochs.start_epoch + 1)
    arguments = data, epochs, task.evaluation_config, hardware, previous
    updates, complete = [], defaultdict(list)
    context = copy_context()
    if task.cutoff_seconds is not None:
        context.run(CUTOFF.set, Cutoff(time.monotonic() + task.cutoff_seconds))
    results = context.run(train_pack, family, load_members(task), *arguments)
    for trial, result in zip(trials, results, strict=True):
        curve = {name: [e[name] for e in result.evaluations] for name in result.evaluations[0]}
        is_complete = curve["epoch"][-1] == trial.total_epochs and not result.diverged
        state = {} if is_complete else result.state
        checkpoint = b"" if result.diverged else serialize_checkpoint(result.model, state)
        notes, checksum = dict(result.notes), compute_checksum(checkpoint)
        updates.append(TrialUpdate(trial.number, curve, checkpoint, {}, notes, checksum))
        if is_complete and result.best:
            config = trial.config.with_choice(result.best)
            complete[config.pack_key].append((updates[-1], config, result.model, result.best))
    if test is not None:
        for group in chain.from_iterable(map(hardware.group_members, complete.values())):
            group_updates, configs, models, evaluations = zip(*group, strict=True)
            scorer = family.create_scorer(configs, models, test.x.shape[1], hardware.device)
            thresholds = [evaluation["threshold"] for evaluation in evaluations]
            all_metrics = _evaluate_test(scorer, thresholds, test, task.test_class_names, hardware)
            for update, metrics in zip(group_updates, all_metrics, strict=True):
                update.test.update(metrics)
    return updates


def _sample_for_cutoff(task: PackTask, data: TrainingData) -> TrainingData | None:
    """Return a sample of `data` if one validation on all its rows would pass the cut-off."""
    if task.cutoff_seconds is None:
        return None
    row_count, input_count = data.validation.x.shape
    parameter_count = sum(
        t.config.estimate_memory(input_count, 0).parameter_count for t in task.trials
    )
    # A validation may also fit its score to about as many training rows.
    seconds_per_row = estimate_scoring_seconds(parameter_count, 2)
    if row_count * seconds_per_row <= max(task.cutoff_seconds, GRACE_SECONDS):
        return None
    seconds = max(task.cutoff_seconds / 4, MIN_SAMPLE_SECONDS)
    count = max(int(seconds / seconds_per_row), MIN_SAMPLE_ROWS)
    # A classifier's checkpoint refers to its training rows, and its score is not fitted to them.
    is_supervised = get_family(task.model).SUPERVISED
    train = data.train if is_supervised else _sample_by_class(data.train, count)
    return replace(data, train=train, validation=_sample_by_class(data.validation, count))


def _sample_by_class(rows: EncodedSplit, count: int) -> EncodedSplit:
    """Return about `count` rows, in which each class keeps its total weight."""
    labels = np.unique(rows.classes)
    by_class = [np.flatnonzero(rows.classes == label) for label in labels]
    samples = [subsample_evenly(indices, max(count // len(labels), 1)) for indices in by_class]
    weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight
    weights = [
        weight[sample] * weight[indices].sum() / weight[sample].sum()
        for indices, sample in zip(by_class, samples, strict=True)
    ]
    selected = np.concatenate(samples)
    return EncodedSplit(rows.x[selected], rows.classes[selected], np.concatenate(weights))


@torch.no_grad()
def _evaluate_test(
    scorer: Scorer,
    thresholds: Sequence[float],
    test: EncodedSplit,
    class_names: tuple[str, ...],
    hardware: Hardware,
) -> list[Metrics]:
    """Return each model's test metrics at its threshold, and its TPR for each attack class."""
    validator, is_attack = Validator(test, EvaluationConfig(), hardware), test.classes > 0
    values = scorer.score(validator.x).values
    has_auc = is_attack.any() and not is_attack.all()
    table = validator.compute_table([Scores(values)]) if has_auc else values[:, :0]
    table, alerts = hardware.copy_to_host([table, values > values.new_tensor(thresholds)[:, None]])
    all_metrics = []
    for row, is_alert in zip(table.tolist(), alerts.numpy(), strict=True):
        rates = compute_alert_rates(test.classes, is_alert, class_names)
        rates.pop(class_names[0], None)
        all_metrics.append(
            {"auc": validator.parse_row(row)["auc"] if has_auc else None}
            | compute_count_metrics(ConfusionCounts.from_predictions(is_attack, is_alert))
            | {f"tpr_{name}": rate for name, rate in rates.items()}
        )
    return all_metrics
