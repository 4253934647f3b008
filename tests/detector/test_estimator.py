"""`DetectorSearch` follows scikit-learn's conventions."""

import inspect

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from raysearch import DetectorSearch
from raysearch.options import SearchOptions

EXPECTED_FAILED_CHECKS = dict.fromkeys(
    [
        "check_estimators_dtypes",
        "check_classifier_data_not_an_array",
        "check_fit2d_1feature",
        "check_classifiers_classes",
    ],
    "Labels such as 1 and 2 do not say which is normal.",
) | {"check_classifier_not_supporting_multiclass": "More than two labels are attack types."}
SPACE = {"epochs": 1, "seeds": 1, "parameters": {"width": 8, "latent": 2, "score": "whitened"}}


@pytest.fixture(autouse=True)
def _skip_unused_outputs(skip_reports, monkeypatch):
    monkeypatch.setattr("raysearch.evaluation.finalize._add_baselines", lambda *_: None)
    monkeypatch.setattr("raysearch.evaluation.finalize.evaluate_baselines", lambda *_: None)
    with skip_reports():
        yield


@parametrize_with_checks(
    [DetectorSearch(space=SPACE, trials=1)],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
    xfail_strict=True,
)
def test_estimator_check(estimator, check):
    check(estimator)


def test_parameters_are_the_options_of_search():
    assert set(inspect.signature(DetectorSearch).parameters) == set(SearchOptions.model_fields)


def test_pipeline_is_cloned_and_cross_validated(generate_connections, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = generate_connections(0, 600, 0.4).query("label != 'scan'")
    x, y = rows[["orig_bytes", "orig_pkts", "duration"]], (rows["label"] != "normal").astype(int)
    pipeline = make_pipeline(StandardScaler(), DetectorSearch(space=SPACE, trials=1))
    assert cross_val_score(clone(pipeline), x, y, cv=2, scoring="roc_auc").min() > 0.99
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("has_labels", [True, False])
def test_table_with_text_and_attack_names_or_no_labels(generate_connections, has_labels):
    train, test = generate_connections(0, 600, 0.3 * has_labels), generate_connections(1, 300, 0.3)
    labels, test_labels = train.pop("label"), test.pop("label")
    search = DetectorSearch(space=SPACE, trials=1).fit(train, labels if has_labels else None)
    assert roc_auc_score(test_labels != "normal", search.decision_function(test)) > 0.95
    np.testing.assert_array_equal(search.predict(test), search.detector_.predict(test)["attack"])
    assert search.score(test, test_labels) == np.mean(
        search.predict(test) == (test_labels != "normal")
    )
    assert search.best_params_["latent"] == 2


def test_two_named_labels_are_predicted_by_name(generate_connections):
    rows = generate_connections(0, 600, 0.3).query("label != 'scan'")
    labels = rows.pop("label")
    with pytest.warns(UserWarning, match="'normal', as the positive"):
        search = DetectorSearch(space=SPACE, trials=1).fit(rows, labels)
    assert search.classes_.tolist() == ["normal", "exfiltration"]
    assert np.mean(search.predict(rows) == labels) > 0.95
