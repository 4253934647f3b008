import numpy as np
import pytest

from raysearch.errors import InputError


@pytest.mark.parametrize("options", [{}, {"time_column": "ts"}, {"group_column": "ts"}])
def test_held_out_rows_move_to_the_test_set_and_others_keep_their_set(flows, load_data, options):
    flows["ts"] = np.arange(300) // 10
    plain, dataset = load_data(flows, **options), load_data(flows, holdout="port SCAN", **options)
    held_out = set(flows.index[flows["Label"] == "Port Scan"])
    assert set(dataset.train) == set(plain.train) - held_out
    assert set(dataset.validation) == set(plain.validation) - held_out
    assert sorted(dataset.test) == sorted(set(plain.test) | held_out)
    assert all(held_out.isdisjoint(np.r_[pair]) for pair in dataset.split_folds(3))
    assert dataset.fingerprint != plain.fingerprint
    assert dataset.report.split.endswith("held out: Port Scan")


def test_held_out_rows_select_no_column_category_or_class(flows, load_data, get_columns):
    is_scan = flows["Label"] == "Port Scan"
    flows.loc[is_scan, "proto"] = "gre"
    flows["rtt"] = flows["skew"].where(is_scan)
    dataset = load_data(flows, holdout="Port Scan")
    assert dataset.train_classes == ("normal", "DoS")
    assert dataset.schema.features[0].categories == ("icmp", "tcp", "udp")
    assert get_columns(dataset)["rtt"].reason == "no values"


def test_class_name_holds_out_its_types(flows, load_data):
    flows["attack_cat"] = flows["Label"].mask(
        (flows["Label"] != "BENIGN") & (flows.index < 90), "Web"
    )
    flows["Label"] = flows["attack_cat"].where(
        flows["Label"] == "BENIGN", flows["attack_cat"] + np.resize([" a", " b"], 300)
    )
    dataset = load_data(flows, holdout="dos")
    assert dataset.train_classes == ("normal", "Port Scan", "Web")
    counts = [counts["DoS"] for counts in dataset.report.class_counts.values()]
    assert counts == [0, 0, (flows["attack_cat"] == "DoS").sum()]


def test_test_file_gains_only_the_types_that_it_lacks(flows, load_data):
    train, test = flows[:200], flows[200:].query("Label != 'Port Scan'")
    dataset = load_data(train, test=test, holdout=["DoS", "Port Scan"])
    assert not dataset.row_type[np.r_[dataset.train, dataset.validation]].any()
    scans = train.index[train["Label"] == "Port Scan"]
    assert dataset.test.tolist() == [*scans, *range(200, 200 + len(test))]
    assert f"the {(train['Label'] == 'DoS').sum()} such rows" in dataset.report.notes[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PortScan", r"no attack type 'PortScan' .from --holdout.. Did you mean 'Port Scan'"),
        ("normal", "is normal traffic"),
        ("Benign", "is normal traffic"),
    ],
)
def test_name_that_is_no_attack_type_is_rejected(flows, load_data, name, message):
    with pytest.raises(InputError, match=message):
        load_data(flows, holdout=name)


def test_unlabelled_data_is_rejected(flows, load_data):
    with pytest.raises(InputError, match="has no labelled attacks"):
        load_data(flows.drop(columns="Label"), holdout="DoS")
