"""The columns of an alert, its file formats, and the summary's sources and daily rate."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import raysearch
from raysearch.data import Encoding, load_dataset
from raysearch.data.decoding import Decoder
from raysearch.data.time_span import TimeSpan
from raysearch.detector.ensemble import GAUSSIAN, NEIGHBOURS, ModelGroup
from raysearch.detector.explanation import Explainer
from raysearch.models.gaussian import fit_gaussian
from raysearch.models.neighbours import fit_neighbours

CONTEXT = ["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"]
VALUES = [f"{name}_{rank}" for rank in (1, 2, 3) for name in ("observed", "expected")]
SCALINGS = ["minmax", "log", "standard", "log-standard", "quantile"]


@pytest.fixture(scope="module")
def rows(generate_connections):
    return generate_connections(1, 1001, 0.2)


@pytest.mark.parametrize("source_format", ["frame", "zeek", "json"])
def test_identifying_columns_follow_the_predictions(
    autoencoder_run, rows, format_zeek_log, tmp_path, source_format
):
    path = tmp_path / "conn.log"
    is_json = source_format == "json"
    path.write_text(
        rows.to_json(orient="records", lines=True) if is_json else format_zeek_log(rows)
    )
    predictions = autoencoder_run.detector.predict(rows if source_format == "frame" else path)
    assert list(predictions) == [
        "score",
        "attack",
        "cause_1",
        "cause_2",
        "cause_3",
        *CONTEXT,
        *VALUES,
    ]
    pd.testing.assert_frame_equal(predictions[CONTEXT], rows[CONTEXT], rtol=1e-15)


def test_context_is_found_by_its_values_and_keeps_other_names(autoencoder_run, rows):
    renamed = rows.rename(columns={"id.orig_h": "score", "ts": "seen"}).assign(note="x")
    predictions = autoencoder_run.detector.predict(renamed)
    assert predictions["score.1"].equals(renamed["score"])
    assert ("seen" in predictions, "note" in predictions) == (True, False)


@pytest.mark.parametrize("run_name", ["autoencoder_run", "two_branch_run"])
def test_cause_has_its_observed_and_expected_value(run_name, rows, request):
    alerts = request.getfixturevalue(run_name).detector.predict(rows, alerts_only=True)
    alerts = alerts.join(rows[["label", "orig_bytes"]])
    uploads = alerts.query("label == 'exfiltration' and cause_1 == 'orig_bytes'")
    assert len(uploads) > 80
    assert uploads["observed_1"].tolist() == uploads["orig_bytes"].astype(str).tolist()
    assert uploads["expected_1"].astype(int).between(450, 5200).all()
    scans = alerts.query("label == 'scan' and cause_1 == 'conn_state'")
    assert len(scans) > 80
    assert (set(scans["observed_1"]), scans["expected_1"].mode()[0]) == ({"REJ"}, "sf")


@pytest.mark.parametrize("model", [GAUSSIAN, NEIGHBOURS])
def test_expected_value_depends_on_the_other_columns(model):
    factor = np.random.default_rng(0).uniform(10, 100, (3000, 1))
    rows = pd.DataFrame(factor * np.arange(1, 21) + np.random.default_rng(1).random((3000, 20)))
    dataset = load_dataset(rows.add_prefix("f"))
    encoding = Encoding.fit(dataset, dataset.train, "standard")
    x = torch.from_numpy(encoding.encode(dataset.table))
    fitted = fit_gaussian(x) if model == GAUSSIAN else fit_neighbours(x, 0)
    group = ModelGroup.from_model(model, {}, encoding, fitted)
    x[:, 4] = 8
    causes, expected = Explainer(group, dataset.schema.features, None).explain_rows(x[:200])
    assert set(causes[:, 0]) == {4}
    assert np.corrcoef(expected[:, 0], rows[4][:200])[0, 1] > 0.98
    assert np.median(np.abs(expected[:, 0] / rows[4][:200] - 1)) < 0.1


@pytest.mark.parametrize("scaling", SCALINGS)
def test_decoding_inverts_encoding(rows, scaling):
    dataset = load_dataset(rows.query("label == 'normal'").dropna(subset="duration"))
    encoding, features = Encoding.fit(dataset, dataset.train, scaling), dataset.schema.features
    x, decoder = encoding.encode(dataset.table, dataset.train), Decoder(encoding, features)
    for column, feature in enumerate(features):
        actual = decoder.decode(x, np.arange(len(x)), np.full(len(x), column))
        if feature.kind == "number":
            expected = dataset.table.numbers[
                dataset.train, dataset.table.numeric.index(feature.name)
            ]
            assert (
                np.isclose(actual, expected, rtol=1e-4).mean() > 0.97
            )  # Quantiles clip the tails.
        else:
            codes, names = dataset.table.categories[feature.name].take(dataset.train)
            assert [feature.categories[int(i)] for i in actual] == [names[c] for c in codes]


@pytest.mark.parametrize("case", ["ae-search", "icvae-dnn-search"])
def test_format1_detector_explains_its_alerts(format1_directory, case):
    path = format1_directory / "new-flows.csv"
    alerts = raysearch.predict(format1_directory / case / "finished", path, alerts_only=True)
    has_cause = alerts["cause_1"].notna()
    assert has_cause.any()
    assert alerts["expected_1"].notna().equals(has_cause)


def test_alerts_only_keeps_index_and_row_number(autoencoder_run, rows):
    rows, predict = rows.set_index(rows["uid"].rename("key")), autoencoder_run.detector.predict
    alerts, expected = predict(rows, alerts_only=True), predict(rows).query("attack == 1")
    pd.testing.assert_frame_equal(alerts.drop(columns="row"), expected)
    assert rows.iloc[alerts["row"]].index.equals(alerts.index)


@pytest.mark.parametrize(
    ("name", "options", "read_file"),
    [
        (
            "a.jsonl.gz",
            {},
            lambda path: pd.read_json(path, lines=True, dtype=False, precise_float=True),
        ),
        ("a.log", {"format": "parquet"}, pd.read_parquet),
        ("a.csv", {}, lambda path: pd.read_csv(path, dtype=dict.fromkeys(VALUES, str))),
    ],
)
def test_each_format_holds_the_same_alerts(
    two_branch_run, rows, tmp_path, name, options, read_file
):
    raysearch.predict(two_branch_run, rows, out=tmp_path / name, alerts_only=True, **options)
    expected = raysearch.predict(two_branch_run, rows, alerts_only=True).reset_index(drop=True)
    actual = read_file(tmp_path / name)
    frames = (frame.astype(object).fillna("").replace({None: ""}) for frame in (actual, expected))
    pd.testing.assert_frame_equal(*frames, check_dtype=False, rtol=1e-5)


def test_text_from_traffic_stays_text(autoencoder_run, rows, tmp_path, run_cli):
    text = '=cmd|"a\\b"\x1b é'
    rows[:1].assign(uid=text, conn_state=text, orig_bytes=-5).to_parquet(path := tmp_path / "a.pq")
    alert = json.loads(run_cli("predict", autoencoder_run.path, path, "--format", "jsonl")[1])
    assert alert["uid"] == text
    assert {text, "-5"} <= {alert[name] for name in VALUES}
    alert = pd.read_csv(io.StringIO(run_cli("predict", autoencoder_run.path, path)[1]), dtype=str)
    assert {escaped := "'" + text.replace("\x1b", r"\x1b"), "-5"} <= set(alert[VALUES].iloc[0])
    assert alert["uid"][0] == escaped


def test_summary_has_top_sources_and_alerts_per_day(autoencoder_run, rows, tmp_path, run_cli):
    predictions = autoencoder_run.detector.predict(rows.iloc[:, ::-1])
    counts = rows["id.orig_h"][predictions["attack"] == 1].value_counts()
    assert list(predictions.attrs["top_sources"].values()) == counts[:5].tolist()
    assert predictions.attrs["alerts_per_day"] == pytest.approx(2 * counts.sum())  # 12 hours
    rows.to_csv(path := tmp_path / "a.csv", index=False)
    stderr = run_cli("predict", autoencoder_run.path, path)[2]
    assert f"Alerts per day: {2 * counts.sum()}, from 12 h 0 min of traffic" in stderr
    assert f"Sources with the most alerts: 10.6.6.6 ({counts.iloc[0]})" in stderr


@pytest.mark.parametrize(
    ("times", "expected_days"),
    [
        ([1.7e9, 1.7e9 + 43_200], 0.5),
        ([1_700_000_000_000, 1_700_021_600_000, None], 0.25),
        ([0, 1.7e9, 1.7e9 + 43_200, 1.8e9, 1.8e9 + 43_200], 1),
        (["2024-01-01T18:00:00.5+0000", "", "2024-01-02T07:00:00.5+0100"], 0.5),
        (["03/07/2017 18:00", "04/07/2017 06:00"], 0.5),
        (["07/03/2017 18:00", "07/04/2017 06:00"], 0.5),
        (["soon", "later"], 0),
    ],
)
def test_time_span_omits_long_gaps_in_any_notation(times, expected_days):
    span = TimeSpan(None)
    for cells in (pa.array(times)[:1], pa.array(times)[1:]):
        span.add_times(cells)
    assert span.compute_days() == pytest.approx(expected_days)
