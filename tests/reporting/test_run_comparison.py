"""The page that compares runs, and the tables as CSV and LaTeX."""

import pandas as pd
import pytest

import raysearch
from raysearch import InputError
from raysearch.reporting import figures
from raysearch.reporting.summary_text import TableRow
from raysearch.reporting.table_export import serialize_tables
from raysearch.reporting.tables import ReportTable


def test_runs_with_one_split_get_paired_differences(demo_search, demo_scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = raysearch.report([demo_search, demo_scan], tables="tables", figures="figures")
    assert path == tmp_path / "runs.html"
    assert "On the same test rows" in path.read_text()
    assert (tmp_path / "figures/roc.svg").exists()
    estimates, intervals = pd.read_csv("tables/detection_paired_differences.csv").to_dict("records")
    first, second = (run.summary["best"]["test"] for run in (demo_search, demo_scan))
    for name, key, factor in (("MCC", "mcc", 1), ("AUC", "auc", 1), ("detected", "tpr", 100)):
        expected = factor * (second[key] - first[key])
        assert float(estimates[name]) == pytest.approx(expected, abs=factor * 6e-4)
        low, high = map(float, intervals[name].split(" to "))
        assert low < expected < high


def test_equal_runs_are_called_tied(demo_scan, copy_run_files, tmp_path):
    copy = copy_run_files(demo_scan, "run.json", "summary.json", "trials.parquet", "scores.parquet")
    assert (
        "runs are tied" in raysearch.report([demo_scan, copy], out=tmp_path / "a.html").read_text()
    )


def test_runs_on_other_rows_are_not_paired(demo_scan, classifier_run, unlabelled_run, tmp_path):
    runs = [demo_scan, classifier_run, unlabelled_run]
    page = raysearch.report(runs, out=tmp_path / "a.html").read_text()
    assert "do not all have the same data" in page
    assert "Paired differences" not in page
    assert "<img src" not in page


def test_repeated_and_unfinished_runs_are_refused(demo_scan, copy_run_files):
    with pytest.raises(InputError, match="named twice"):
        raysearch.report([demo_scan, demo_scan.path / "detector/.."])
    with pytest.raises(InputError, match="is unfinished"):
        raysearch.report([demo_scan, copy_run_files(demo_scan, "run.json", "log.jsonl")])


def test_tables_of_one_run_hold_its_counts(classifier_run, tmp_path):
    raysearch.report(classifier_run, out=tmp_path / "a.html", tables=tmp_path)
    counts = pd.read_csv(tmp_path / "detection_confusion_matrix_counts.csv", index_col=0)
    assert (
        counts.to_numpy().tolist()
        == classifier_run.summary["tests"]["test"]["multiclass"]["confusion"]
    )
    assert len(list(tmp_path.glob("*.tex"))) == len(list(tmp_path.glob("*.csv"))) > 4


def test_names_stay_text_in_csv_and_latex():
    rows = [TableRow(r"=a_b\input{c}", ["1,200", "-0.5 ±0.1%"]), TableRow("[x]", ["", "7"], "bold")]
    files = serialize_tables({"a": [ReportTable("B c", ["name", "n", "rate"], rows, "One\nline")]})
    assert files["a_b_c.csv"] == "name,n,rate\n'=a_b\\input{c},1200,-0.5 ±0.1%\n[x],,7\n"
    assert files["a_b_c.tex"].splitlines() == [
        "% B c. One\N{REPLACEMENT CHARACTER}line",
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"name & n & rate \\",
        r"\midrule",
        r"=a\_b\textbackslash{}input\{c\} & 1,200 & $-$0.5 $\pm$0.1\% \\",
        r"\textbf{{[}x]} &  & \textbf{7} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_confusion_matrix_of_many_classes_has_counts():
    counts = [[0] * 20 for _ in range(20)]
    counts[0][0], counts[3][5], counts[19][19] = 123_456, 1234, 7
    (axes,) = figures.confusion_matrix(counts, [f"class {n}" for n in range(20)]).axes
    assert [text.get_text() for text in axes.texts] == ["120k", "1.2k", "7"]
