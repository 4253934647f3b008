"""Which columns hold the labels."""

import shlex

import numpy as np
import pytest

from raysearch.data import stream_batches
from raysearch.errors import InputError


def test_three_label_columns_give_binary_label_classes_and_types(flows, load_data):
    flows["Cat"] = flows["Label"]
    flows["Sub_Cat"] = flows["Cat"].where(flows["Cat"] != "DoS", "DoS " + flows["proto"])
    flows["Label"] = (flows["Cat"] != "BENIGN") * 1
    dataset = load_data(flows)
    assert dataset.types == ("normal", "DoS icmp", "DoS tcp", "DoS udp", "Port Scan")
    classes = np.array(dataset.classes)[dataset.row_class]
    assert classes.tolist() == flows["Cat"].replace("BENIGN", "normal").tolist()
    assert [f.name for f in dataset.schema.features] == ["proto", "duration", "bytes", "skew"]


def test_conflicting_label_columns_require_the_label_option(flows, load_data):
    flows["class"] = flows.pop("Label")
    flows["attack"] = flows["bytes"] % 2
    with pytest.raises(InputError, match=r"disagree. Pass --label"):
        load_data(flows)
    assert load_data(flows, label="class").types == ("normal", "DoS", "Port Scan")


def test_ignore_label_matches_the_type_column(flows, load_data):
    flows = flows.assign(Attack=flows["Label"], Label=(flows["Label"] != "BENIGN") * 1)
    assert load_data(flows, ignore_label="port*").types == ("normal", "DoS")


@pytest.mark.parametrize("name", ["Labelb", "label_enc", "class_id", "is_benign"])
def test_binary_label_under_another_name_is_recognised(flows, load_data, name):
    is_attack = flows.pop("Label") != "BENIGN"
    flows[name] = (is_attack != (name == "is_benign")) * 1
    np.testing.assert_array_equal(load_data(flows).row_type > 0, is_attack)


@pytest.mark.parametrize(
    ("name", "values"),
    [("y_true", (0, 1)), ("is malware", (0, 1)), ("threat_level", (0, 3)), ("note", ("-", "DDoS"))],
)
def test_ambiguous_label_stops_with_a_command_that_works(flows, load_data, name, values):
    flows[name] = np.where(flows.pop("Label") == "BENIGN", *values)
    with pytest.raises(InputError, match="may hold labels") as raised:
        load_data(flows)
    assert shlex.split(str(raised.value).rpartition(" or ")[2]) == ["--drop", name]
    assert load_data(flows, keep=name).schema.features[-1].name == name
    assert load_data(flows, label=name, normal=values[0]).row_type.any()


def test_headerless_labels_are_named_and_then_give_types(
    flows, write_file, load_data, get_row_types
):
    expected = flows["Label"].replace({"BENIGN": "normal", "DoS": "Alpha", "Port Scan": "Beta"})
    flows = flows.assign(Label=expected.replace("normal", ""), binary=(expected != "normal") * 1)
    with pytest.raises(InputError, match="Pass --label x5 or"):
        load_data(path := write_file(flows, header=False))
    dataset = load_data(path, label="x5")
    assert get_row_types(dataset) == expected.tolist()
    assert len(dataset.schema.features) == 4


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_joined_label_column_is_split(flows, load_data, tmp_path, suffix, get_row_types):
    labels = flows.pop("Label")
    joined = ("-   Malicious   " + labels).where(labels != "BENIGN", "(empty)   Benign   -")
    flows["tunnel_parents   label   detailed-label"] = joined
    getattr(flows, f"to_{suffix[1:]}")(tmp_path / f"flows{suffix}", index=False)
    dataset = load_data(tmp_path / f"flows{suffix}")
    assert get_row_types(dataset) == labels.replace("BENIGN", "normal").tolist()


@pytest.mark.parametrize(("name", "index"), [("mark", 4), ("Flag", 4), ("angriff", 0)])
def test_binary_edge_column_of_unlabelled_data_is_a_candidate(flows, load_data, name, index):
    flows = flows.drop(columns="Label").sample(6000, replace=True, random_state=0)
    flows.insert(index, name, np.arange(6000) >= 5500)  # The first rows have one value.
    with pytest.raises(InputError, match=f"Pass --label {name} or"):
        load_data(flows)
    assert np.bincount(load_data(flows, label=name).row_type).tolist() == [5500, 500]
    assert name in load_data(flows, keep=name).table.numeric


@pytest.mark.parametrize(
    "name", ["SYN Flag Count", "is_sm_ips_ports", "local_resp", "proto_udp", "flag_SH"]
)
def test_last_binary_measurement_of_unlabelled_data_is_a_feature(flows, load_data, name):
    flows[name] = (flows.pop("Label") != "BENIGN") * 1
    assert load_data(flows).table.numeric[-1] == name


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("category", range(5)),
        ("outcome", ["a", "b"]),
        ("kind", ["clean", "Okiru"]),
        ("attack_code", range(0, 68, 2)),
    ],
)
@pytest.mark.parametrize("placeholder_column", [{}, {"Label": "NeedManualLabel"}], ids=str)
def test_multiclass_candidate_is_named(flows, load_data, name, values, placeholder_column):
    flows = flows.drop(columns="Label").assign(**placeholder_column)
    with pytest.raises(InputError, match=f"Pass --label {name} or"):
        load_data(flows.assign(**{name: np.resize(values, 300)}))


def test_each_label_column_has_its_own_polarity(flows, load_data):
    is_attack = flows.pop("Label") != "BENIGN"
    dataset = load_data(flows.assign(normal_or_attack=is_attack * 1), label="normal_or_attack")
    np.testing.assert_array_equal(dataset.row_type > 0, is_attack)
    schema = load_data(flows.assign(is_benign=~is_attack * 1)).schema
    (batch,) = stream_batches(flows.assign(label=is_attack * 1), schema)
    np.testing.assert_array_equal(batch.labels != "normal", is_attack)


def test_column_that_contradicts_the_label_requires_the_label_option(flows, load_data):
    is_attack = flows["Label"] != "BENIGN"
    flows = flows.assign(attack_cat=flows["Label"], Label=(flows["Label"] == "DoS") * 1)
    with pytest.raises(InputError, match=r"disagree\. Pass --label Label or --label attack_cat"):
        load_data(flows)
    for data in (
        flows.assign(Label=is_attack),
        flows.drop(columns="Label").assign(is_benign=~is_attack),
    ):
        priority = np.resize(["normal", "high"], 300) if "Label" in data else None
        np.testing.assert_array_equal(load_data(data.assign(qos=priority)).row_type > 0, is_attack)
