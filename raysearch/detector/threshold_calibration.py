"""Set a detector's threshold on new normal traffic."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from raysearch.data import NORMAL, UNLABELLED
from raysearch.data.distributions import TrafficDistribution
from raysearch.data.row_sample import RowSample
from raysearch.detector.detector import Detector
from raysearch.detector.stream import PredictionStream
from raysearch.errors import InputError
from raysearch.formatting import format_days
from raysearch.metrics.intervals import compute_wilson_interval
from raysearch.options import CalibrateOptions

MIN_FALSE_POSITIVES = 10
"""With fewer normal rows above the threshold, the true rate could be off by a factor of 2."""
MAX_STORED_SCORES = 200_000


def calibrate_threshold(
    detector: Detector, data: Any, options: CalibrateOptions, notify: Callable[[str], None]
) -> tuple[Detector, dict[str, Any]]:
    """Return the calibrated copy of `detector`, and the summary of `calibrate`."""
    stream, sample = PredictionStream(detector, data, options, notify=notify), RowSample()
    parts = []
    for batch, predictions in stream.iter_scores():
        is_normal = batch.mask_label(NORMAL if batch.label_codes else UNLABELLED)
        parts.append(predictions.score[is_normal])
        sample.add_rows(batch.table, predictions.score, is_normal)
    scores, stats = np.sort(np.concatenate(parts)), stream.stats
    days = stats.time_span.compute_days()
    allowed_count = _count_allowed_alerts(options, len(scores), stats.row_count, days)
    # Midway to the next score, so that rounding cannot move a repeated row over the threshold.
    limit = scores[-1 - allowed_count]
    above = scores[scores > limit]
    threshold = float(limit + above[0]) / 2 if len(above) else limit + 1e-4 * (1 + abs(limit))
    table, _ = sample.concatenate_rows()
    calibrated = replace(
        detector,
        threshold=float(threshold),
        normal_scores=scores[:: -math.ceil(len(scores) / MAX_STORED_SCORES)][::-1].copy(),
        normal_distribution=TrafficDistribution.fit(
            detector.schema.features, table, np.arange(len(table))
        ),
    )
    rates = {}
    for name, value in (("before", detector.threshold), ("after", calibrated.threshold)):
        alert_count = int((scores > value).sum())
        fpr = alert_count / len(scores)
        rates[name] = {"threshold": value, "fpr": fpr}
        rates[name] |= {"alerts_per_day": alert_count / days} if days else {}
    summary: dict[str, Any] = {"rows": stats.row_count, "normal_rows": len(scores), **rates}
    summary["fpr_interval"] = compute_wilson_interval(fpr, len(scores))
    return calibrated, summary | stats.summarise_input()


def _count_allowed_alerts(
    options: CalibrateOptions, normal_count: int, row_count: int, days: float
) -> int:
    """Return how many normal rows may be above the threshold, unless they are too few."""
    if not normal_count:
        raise InputError(
            f"None of the {row_count:,} rows has the normal label. Pass normal traffic, or name "
            "its label with --normal VALUE."
        )
    if options.max_fpr:
        request, count = f"--max-fpr {options.max_fpr:g}", options.max_fpr * normal_count
        extent, lowest = f"{normal_count:,} normal rows", MIN_FALSE_POSITIVES / normal_count
        required = f"{math.ceil(MIN_FALSE_POSITIVES / options.max_fpr - 1e-9):,} normal rows"
    elif days and (rate := options.alerts_per_day):
        request, count = f"--alerts-per-day {rate:g}", rate * days
        extent, required = map(format_days, (days, MIN_FALSE_POSITIVES / rate))
        lowest = MIN_FALSE_POSITIVES / days
    else:
        raise InputError(
            "--alerts-per-day needs the rows' times, but the data has no column with different "
            "times. Name it with --time-column and --time-format, or pass --max-fpr."
        )
    if (allowed_count := int(count + 1e-9)) < MIN_FALSE_POSITIVES:
        step = 10.0 ** (math.floor(math.log10(lowest)) - 1)
        alternative = f", or a rate of {math.ceil(lowest / step) * step:g} or more"
        raise InputError(
            f"{request} needs at least {required}, so that {MIN_FALSE_POSITIVES} false positives "
            f"set the threshold, but the data has {extent}. Pass more traffic"
            f"{alternative * (normal_count > 2 * MIN_FALSE_POSITIVES)}."
        )
    if allowed_count >= normal_count:
        raise InputError(
            f"{request} allows an alert for each of the {normal_count:,} normal rows. Lower it."
        )
    return allowed_count
