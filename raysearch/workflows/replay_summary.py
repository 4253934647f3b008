"""Average replays into a comparison's summary, with intervals over data sets if it has several."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd
from scipy import stats

from raysearch.errors import format_list
from raysearch.families import AUTO
from raysearch.storage.stored_scan import StoredScan

CASE_COLUMNS = ["strategy", "budget"]


def summarise_replays(scans: Sequence[StoredScan], replays: pd.DataFrame) -> dict[str, Any]:
    """`replays` has a `scan` column of indices into `scans`. Its first case is the reference.

    The unit of every mean and interval is the data set, or the replay if there is one data set.
    A case that does not apply to every scan is left out.
    """
    names = pd.Series([scan.metadata.data.name for scan in scans])
    epochs_per_trial = fmean(scan.space.epochs for scan in scans)
    scale = pd.Series([epochs_per_trial / scan.space.epochs for scan in scans])
    replays = replays.assign(epochs=replays["epochs"] * replays["scan"].map(scale))
    replays["unit"] = replays["scan"].map(names) if names.nunique() > 1 else replays["repeat"]
    rows, reference = [], None
    for (name, budget), case in replays.groupby(CASE_COLUMNS, sort=False):
        if case["scan"].nunique() < len(scans):
            continue
        case = case.drop(columns=[*CASE_COLUMNS, "random_regret"]).set_index(["unit", "scan"])
        by_scan = case.drop(columns="repeat").astype(float).groupby(["unit", "scan"]).mean()
        regret = (by_unit := by_scan.groupby("unit").mean())["regret"]
        reference = regret if reference is None else reference
        difference = (regret - reference).dropna()
        row = {"strategy": name, "budget": int(budget) if budget % 1 == 0 else budget}
        row |= {"repeats": len(case), **by_unit.mean().dropna().to_dict()}
        row |= {"interval": compute_mean_interval(regret), "difference": difference.mean()}
        row["difference_interval"] = compute_mean_interval(difference)
        rows.append(row | {"worst": by_scan["regret"].groupby("scan").mean().max()})
    models = {scan.space.model for scan in scans}
    return {
        "verb": "compare",
        "model": models.pop() if len(models) == 1 else AUTO,
        "data": {
            "name": format_list(names.unique(), 3),
            "generated": any(scan.metadata.data.generated for scan in scans),
            "labelled": all(scan.metadata.data.labelled for scan in scans),
        },
        "objective": scans[0].space.objective,
        "scan": {
            "count": len(scans),
            "data_sets": names.nunique(),
            "configurations": round(fmean(len(scan.values) for scan in scans)),
            "structures": scans[0].structure_count,
            "seeds": round(fmean(scan.values.shape[1] for scan in scans)),
            "epochs_per_trial": round(epochs_per_trial),
            "epochs": round(epochs_per_trial * fmean(scan.values.size for scan in scans)),
            "seed_spread": fmean(scan.seed_std for scan in scans),
            "random_pick_regret": replays.groupby("scan")["random_regret"].mean().mean(),
        },
        "strategies": rows,
    }


def compute_mean_interval(values: pd.Series) -> list[float]:
    """Return the 95% t interval of the mean."""
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return [values.mean() - half_width, values.mean() + half_width]
