import io
import json
import pydoc
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import raysearch
from raysearch import Detector, InputError
from raysearch.cli import main
from raysearch.options import SearchOptions

SPACE = {
    "epochs": 15,
    "seeds": 2,
    "parameters": {"width": 16, "latent": 3, "batch_size": 64, "score": "whitened"},
}


def make_flows(seed, row_count=1500):
    """Bytes are proportional to packets, except in exfiltration rows. Floods use ICMP."""
    rng = np.random.default_rng(seed)
    label = rng.choice(["normal", "exfiltration", "flood"], row_count, p=[0.8, 0.1, 0.1])
    packets = rng.uniform(1, 50, row_count)
    return pd.DataFrame(
        {
            "packets": packets,
            "=bytes": 100 * packets * rng.uniform(0.9, 1.1, row_count)
            + 20_000 * (label == "exfiltration"),
            "duration": packets / 10 + rng.random(row_count),
            "protocol": np.where(label == "flood", "icmp", rng.choice(["tcp", "udp"], row_count)),
            "label": label,
        }
    )


@pytest.fixture(scope="module")
def test_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "test.csv"
    make_flows(1).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(in_process_executor, test_file, tmp_path_factory):
    with in_process_executor():
        return raysearch.scan(
            make_flows(0), test=test_file, space=SPACE, out=tmp_path_factory.mktemp("run")
        )


def run_cli(capfd, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main([str(word) for word in arguments])
    return exit_info.value.code, *capfd.readouterr()


def test_predict_on_test_file_reproduces_summary(run, test_file):
    rows, attack = raysearch.predict(run, test_file), make_flows(1)["label"] != "normal"
    test = run.summary["best"]["test"]
    counts = confusion_matrix(attack, rows["attack"]).ravel().tolist()
    assert counts == [test[name] for name in ("tn", "fp", "fn", "tp")]
    assert roc_auc_score(attack, rows["score"]) == pytest.approx(test["auc"])
    assert rows.attrs["metrics"] == pytest.approx(test)


def test_predict_on_kddtest_reproduces_summary(data_dir, in_process_executor, tmp_path):
    with in_process_executor():
        run = raysearch.scan("nsl-kdd-20", space=SPACE | {"epochs": 1}, out=tmp_path)
    rows = raysearch.predict(run, data_dir / "nsl-kdd" / "KDDTest+.txt.gz")
    assert rows.attrs["metrics"] == pytest.approx(run.summary["best"]["test"])


def test_columns_match_by_name_and_rows_are_scored_independently(run):
    rows = make_flows(2)
    scores = run.detector.predict(rows)["score"]
    subset = rows.drop(columns="label").iloc[700:703, ::-1].assign(extra=1)
    assert run.detector.predict(subset)["score"].tolist() == scores[700:703].tolist()


def test_alert_names_column_that_raised_it(run):
    rows = make_flows(2)
    causes = run.detector.predict(rows).assign(label=rows["label"])
    assert causes.query("attack == 1").groupby("label")["cause_1"].agg(lambda c: c.mode()[0]).loc[
        ["exfiltration", "flood"]
    ].tolist() == ["=bytes", "protocol"]
    assert causes.query("attack == 0")["cause_1"].isna().all()


def test_missing_infinite_and_unseen_values_get_finite_scores(run):
    rows = make_flows(2, 4).assign(
        packets=[np.nan, np.inf, -np.inf, 1e300], protocol=["gre", None, "", "tcp"]
    )
    scores = run.detector.predict(rows)["score"]
    assert len(scores) == 4
    assert np.isfinite(scores).all()


def test_max_fpr_moves_threshold(run):
    normal = make_flows(3, 20_000).query("label == 'normal'")
    for rate in (0.02, 0.2):
        assert run.detector.predict(normal, max_fpr=rate)["attack"].mean() == pytest.approx(
            rate, rel=0.6
        )
    with pytest.raises(InputError, match="normal validation rows can show"):
        run.detector.predict(normal, max_fpr=1e-6)


def test_csv_output_escapes_formulas_and_metrics_go_to_stderr(run, test_file, capfd):
    exit_code, stdout, stderr = run_cli(capfd, "predict", run.path, test_file)
    rows = pd.read_csv(io.StringIO(stdout))
    assert (exit_code, len(rows)) == (0, 1500)
    assert "'=bytes" in set(rows["cause_1"])
    assert "MCC" in stderr


def test_copied_detector_predicts_without_ray_or_optuna(run, test_file, tmp_path):
    shutil.copytree(run.path / "detector", tmp_path / "copy")
    program = "import sys; sys.modules.update(ray=None, optuna=None); import raysearch.__main__"
    arguments = [
        "predict",
        tmp_path / "copy",
        test_file,
        "--json",
        "--out",
        tmp_path / "rows.parquet",
    ]
    stdout = subprocess.check_output([sys.executable, "-c", program, *arguments])
    assert (
        json.loads(stdout)["alerts"] == pd.read_parquet(tmp_path / "rows.parquet")["attack"].sum()
    )


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.safetensors", lambda content: content[:-9] + b"\xff" + content[-8:]),
        ("weights.safetensors", lambda content: b""),
        ("detector.json", lambda content: content[:100]),
        ("detector.json", lambda content: content.replace(b'"latent":3', b'"latent":4')),
        ("detector.json", lambda content: content.replace(b'"threshold":', b'"threshold":-')),
        ("detector.json", lambda content: content.replace(b'"tcp"', b'"tcq"')),
        ("detector.json", lambda content: content.replace(b'"checksum"', b'"checksun"')),
    ],
)
def test_damaged_detector_is_refused(run, tmp_path, name, damage):
    path = shutil.copytree(run.path / "detector", tmp_path / "copy") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Detector.load(path.parent)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search empty.csv", "empty"),
        ("search attacks.csv", "normal"),
        ("search good.csv --label Lable", "Did you mean 'label'"),
        ("search nowhere.csv", "nowhere.csv"),
        ("search --time soon", "like 90s"),
        ("search --model icvae", "Did you mean 'icvae-dnn'"),
        ("scan --epochs 0", "epochs is 0"),
        ("predict RUN narrow.csv --out rows.csv", "duration"),
        ("predict RUN good.csv --out good.csv", "is the input"),
        ("predict . good.csv", "holds no detector"),
    ],
)
def test_invalid_input_gives_one_line_and_exit_code_2(
    run, tmp_path, monkeypatch, capfd, arguments, message
):
    monkeypatch.chdir(tmp_path)
    rows = make_flows(0, 200)
    files = {
        "good": rows,
        "attacks": rows.query("label == 'flood'"),
        "narrow": rows.drop(columns="duration"),
    }
    for name, table in files.items():
        table.to_csv(f"{name}.csv", index=False)
    (tmp_path / "empty.csv").touch()
    exit_code, stdout, stderr = run_cli(
        capfd, *(run.path if w == "RUN" else w for w in arguments.split())
    )
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert len(list(tmp_path.iterdir())) == 4


def test_version_option_prints_installed_version(capfd):
    assert run_cli(capfd, "--version") == (0, f"raysearch {version('raysearch')}\n", "")


def test_python_help_lists_every_option():
    help_text = pydoc.render_doc(raysearch.search)
    assert [name for name in SearchOptions.model_fields if f" {name}: " not in help_text] == []


def test_help_loads_no_heavy_library():
    program = "import sys; sys.modules.update(torch=None, numpy=None); import raysearch.__main__"
    assert b"--gpus-per-trial" in subprocess.check_output(
        [sys.executable, "-c", program, "search", "--help"]
    )
