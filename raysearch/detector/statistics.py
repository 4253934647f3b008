"""The summary of `predict`, accumulated in bounded memory."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raysearch.data import NORMAL, UNLABELLED, PredictionBatch
from raysearch.data.context import find_source_address
from raysearch.data.streaming import InputFindings
from raysearch.data.time_span import TimeSpan
from raysearch.detector.drift import DriftMonitor
from raysearch.detector.prediction import Predictions
from raysearch.detector.serialization import DetectorState
from raysearch.metrics.binary import compute_count_metrics
from raysearch.metrics.confusion import ConfusionCounts

MAX_AUC_ROWS = 2_000_000
"""With more labelled rows than this, AUC uses an evenly spaced sample. Counts are always exact."""
TOP_SOURCE_COUNT, MAX_SOURCES = 5, 100_000
"""With more sources of alerts than `MAX_SOURCES`, the counts of the rarer half are discarded."""
_MAX_SAMPLE_PARTS = 1000


class PredictionStats:
    def __init__(
        self, detector: DetectorState, findings: InputFindings, time_format: str | None
    ) -> None:
        self._detector, self._findings = detector, findings
        self.row_count, self._alert_count, self._stride = 0, 0, 1
        self.time_span, self._drift = TimeSpan(time_format), DriftMonitor(detector)
        self._repairs, self._sources = Counter[str](), Counter[str]()
        self._counts: Counter[tuple[str, bool]] = Counter()  # (label, is_alert) -> rows
        self._sample: list[tuple[NDArray, NDArray]] = []  # the scores of normal rows and attacks

    def add_batch(self, batch: PredictionBatch, predictions: Predictions) -> None:
        self.row_count += len(batch)
        self._alert_count += int(predictions.attack.sum())
        self._repairs += batch.repairs
        self._drift.add_batch(batch, predictions)
        if time_column := next((c for c in batch.context if c.role == "time"), None):
            self.time_span.add_times(batch.context[time_column])
        if address_column := find_source_address(list(batch.context)):
            self._count_sources(batch.context[address_column].filter(predictions.attack))
        if not batch.label_codes:
            return
        codes, names = batch.label_codes
        for cell, count in enumerate(np.bincount(2 * codes + predictions.attack).tolist()):
            if names[cell // 2] != UNLABELLED:
                self._counts[names[cell // 2], bool(cell % 2)] += count
        rows = slice((len(batch) - self.row_count) % self._stride, None, self._stride)
        is_normal, is_unlabelled = (batch.mask_label(name)[rows] for name in (NORMAL, UNLABELLED))
        score = predictions.score[rows]
        self._sample.append((score[is_normal], score[~is_normal & ~is_unlabelled]))
        is_full = sum(len(normal) + len(attack) for normal, attack in self._sample) > MAX_AUC_ROWS
        if is_full or len(self._sample) > _MAX_SAMPLE_PARTS:
            normal, attack = (
                scores[:: 1 + is_full].copy() for scores in self._concatenate_sample()
            )
            self._sample, self._stride = [(normal, attack)], self._stride * (1 + is_full)

    def _concatenate_sample(self) -> list[NDArray]:
        return [np.concatenate(parts) for parts in zip(*self._sample, strict=True)]

    def _count_sources(self, addresses: pa.Array) -> None:
        names, counts = addresses.drop_null().cast(pa.string()).value_counts().flatten()
        self._sources.update(dict(zip(names.to_pylist(), counts.to_pylist(), strict=True)))
        del self._sources[""]
        if len(self._sources) > MAX_SOURCES:
            self._sources = Counter(dict(self._sources.most_common(MAX_SOURCES // 2)))

    def summarise_input(self) -> dict[str, Any]:
        """Return the keys `repairs` and `warnings`."""
        malformed_count = self._findings.stream.malformed_count if self._findings.stream else 0
        repairs = self._repairs + Counter({"malformed lines skipped": malformed_count})
        warnings = [*self._findings.list_warnings(), *self._iter_label_warnings()]
        return {"repairs": dict(repairs), "warnings": warnings}

    def to_dict(self) -> dict[str, Any]:
        threshold = self._detector.threshold
        summary: dict[str, Any] = {"rows": self.row_count, "alerts": self._alert_count}
        summary["threshold"] = threshold
        summary |= {"generated": self._detector.generated, **self.summarise_input()}
        if self._sources:
            summary["top_sources"] = dict(self._sources.most_common(TOP_SOURCE_COUNT))
        if days := self.time_span.compute_days():
            summary |= {"days": days, "alerts_per_day": self._alert_count / days}
        if drift := self._drift.find_drift():
            summary["drift"] = asdict(drift)
            summary["warnings"].append(str(drift))
        if not (counts := +self._counts):
            return summary
        fp, tn = counts[NORMAL, True], counts[NORMAL, False]
        tp = sum(count for (_, is_alert), count in counts.items() if is_alert) - fp
        metrics = {"auc": _compute_auc(*self._concatenate_sample())}
        metrics |= compute_count_metrics(ConfusionCounts(tp, fp, counts.total() - tp - fp - tn, tn))
        attack_types = sorted({name for name, _ in counts} - {NORMAL})
        rates = {n: counts[n, True] / (counts[n, True] + counts[n, False]) for n in attack_types}
        return summary | {"metrics": metrics, "tpr_by_type": rates}

    def _iter_label_warnings(self) -> Iterator[str]:
        names = [name for (name, _), _ in (+self._counts).most_common()]
        unknown = [name for name in names if name not in self._detector.schema.class_of_type]
        if unknown and NORMAL not in names:
            yield (
                f"No row has the normal label, so the metrics count every row as an attack. If "
                f"{unknown[0]!r} is normal traffic, pass --normal {shlex.quote(unknown[0])}"
            )


def _compute_auc(normal: NDArray, attack: NDArray) -> float | None:
    """Without the threshold sweep of `compute_metrics`, which is slow for millions of rows."""
    if not len(normal) or not len(attack):
        return None
    normal, attack = np.sort(normal), np.sort(attack)
    ranks = normal.searchsorted(attack) + normal.searchsorted(attack, "right")
    return float(ranks.mean() / 2 / len(normal))
