"""The drift message, and the `calibrate` that it suggests."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import raysearch
from raysearch import Detector, InputError

pytestmark = pytest.mark.filterwarnings("ignore:The scores have drifted", "ignore:Columns whose")


@pytest.fixture(scope="module")
def generate_shifted(generate_connections):
    def generate_rows(seed, row_count, attack_fraction=0):
        rows = generate_connections(seed, row_count, attack_fraction)
        return rows.assign(duration=rows["duration"] * 4)

    return generate_rows


@pytest.mark.parametrize("has_labels", [True, False])
def test_same_source_gives_no_drift_even_with_many_attacks(
    two_branch_run, generate_connections, has_labels
):
    for seed in range(1, 11):
        rows = generate_connections(seed, 200 * seed, attack_fraction=0.6 * (seed % 2))
        rows = rows if has_labels else rows.drop(columns="label")
        assert "drift" not in two_branch_run.detector.predict(rows).attrs


@pytest.mark.parametrize("has_labels", [True, False])
def test_rescaled_column_is_named(two_branch_run, generate_shifted, has_labels):
    rows = generate_shifted(1, 1000)
    with pytest.warns(UserWarning, match=r"moved: 'duration'\. .* raysearch calibrate"):
        predictions = two_branch_run.detector.predict(rows.iloc[:, : None if has_labels else -1])
    assert predictions.attrs["drift"]["columns"] == ["duration"]
    if has_labels:
        expected = ks_2samp(predictions["score"], two_branch_run.detector.normal_scores).statistic
        assert predictions.attrs["drift"]["distance"] == pytest.approx(expected, abs=0.005)


def test_calibration_holds_on_other_rows_and_ends_the_drift(
    two_branch_run, generate_shifted, tmp_path
):
    rows, out = generate_shifted(1, 6000, attack_fraction=0.2), tmp_path / "new" / "detector"
    summary = raysearch.calibrate(two_branch_run, rows, max_fpr=0.01, out=out)
    assert summary["normal_rows"] == (rows["label"] == "normal").sum()
    assert summary["before"]["fpr"] > 0.3
    assert 0.009 < summary["after"]["fpr"] <= 0.01
    fresh = generate_shifted(2, 10_000)
    predictions = raysearch.predict(out, fresh)
    assert 0.005 < predictions["attack"].mean() < 0.015
    assert "drift" not in predictions.attrs
    assert predictions["score"].equals(two_branch_run.detector.predict(fresh)["score"])
    assert raysearch.predict(out, fresh, max_fpr=0.2)["attack"].mean() == pytest.approx(
        0.2, rel=0.15
    )


def test_alerts_per_day_uses_the_time_column(autoencoder_run, generate_shifted, tmp_path, run_cli):
    rows = generate_shifted(1, 6001).drop(columns="label")  # 3 days
    rows.to_csv(path := tmp_path / "a.csv", index=False)
    arguments = autoencoder_run.path, path, "--alerts-per-day", 20, "--out", tmp_path / "new"
    exit_code, stdout, _ = run_cli("calibrate", *arguments)
    assert (exit_code, stdout.splitlines()[3].split()[-2:]) == (0, ["1.00%", "20"])
    assert raysearch.predict(tmp_path / "new", rows)["attack"].sum() == 60


def test_repeated_row_at_the_limit_raises_no_alert(autoencoder_run, generate_connections, tmp_path):
    rows = generate_connections(1, 1000).iloc[np.r_[:1000, [0] * 500]].copy()
    rows.loc[0, "duration"] = 1e6
    summary = raysearch.calibrate(autoencoder_run, rows, max_fpr=0.01, out=tmp_path)
    assert summary["after"]["fpr"] == 0
    assert "drift" not in raysearch.predict(tmp_path, rows).attrs


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"max_fpr": 0.001}, {}, r"at least 10,000 normal rows.* has 500 .* rate of 0\.02 or more"),
        ({"alerts_per_day": 1}, {}, r"at least 10\.0 days.* has 5 h 59 min"),
        ({"alerts_per_day": 1e6}, {}, "allows an alert for each"),
        ({"alerts_per_day": 100}, {"ts": 1.7e9}, "needs the rows' times"),
        ({"max_fpr": 0.1}, {"label": "scan"}, "None of the 500 rows has the normal label"),
        ({"max_fpr": 0.1, "alerts_per_day": 9}, {}, "either --max-fpr or --alerts-per-day"),
        ({}, {}, "either --max-fpr or --alerts-per-day"),
    ],
)
def test_unsupported_rate_is_refused(
    autoencoder_run, generate_connections, tmp_path, options, change, message
):
    rows = generate_connections(1, 500).assign(**change)
    with pytest.raises(InputError, match=message):
        raysearch.calibrate(autoencoder_run, rows, out=tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", [".", "detector"])
def test_run_is_not_overwritten(autoencoder_run, generate_connections, name):
    with pytest.raises(InputError, match="belongs to a run"):
        raysearch.calibrate(
            autoencoder_run, generate_connections(1), max_fpr=0.1, out=autoencoder_run.path / name
        )


def test_format1_detector_names_columns_after_calibration(format1_directory, tmp_path):
    run, rows = (
        format1_directory / "ae-search/finished",
        pd.read_csv(format1_directory / "flows.csv"),
    )
    column = next(f.name for f in Detector.load(run).schema.features if f.kind == "number")
    rescaled = rows.assign(**{column: rows[column] * 1000})
    with pytest.warns(UserWarning, match="too old to name the columns.* raysearch calibrate"):
        raysearch.predict(run, rescaled)
    raysearch.calibrate(run, rows, max_fpr=0.05, out=tmp_path)
    assert raysearch.predict(tmp_path, rescaled).attrs["drift"]["columns"] == [column]
