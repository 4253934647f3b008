"""Labels from file names, and from files that differ in their labels."""

import os

import numpy as np
import pytest

from raysearch.errors import InputError


@pytest.mark.parametrize("layout", ["{}.csv", "{}_1.csv.gz", "{}/monday.csv"])
def test_file_names_are_labels(flows, write_file, load_data, tmp_path, layout, get_row_types):
    write_file("About these files", "README.txt")
    for label, rows in flows.groupby("Label"):
        write_file(rows.drop(columns="Label"), layout.format(label))
    assert get_row_types(load_data(tmp_path)) == sorted(
        flows["Label"].replace("BENIGN", "normal"), key=_normal_first
    )


def _normal_first(name):
    return name != "normal", name


@pytest.mark.parametrize("name", ["udp_flood", "Friday-DDoS", "DoS", "scan2"])
def test_attack_files_without_normal_files_are_rejected(flows, write_file, load_data, name):
    with pytest.raises(InputError, match=f"'{name}' suggests attacks"):
        load_data(write_file(flows.drop(columns="Label"), f"{name}.csv"))


def test_test_file_name_is_not_an_attack_label(flows, write_file, load_data):
    flows = flows.drop(columns="Label")
    assert load_data(write_file(flows, "normal.csv"), test=write_file(flows, "test.csv")).types == (
        "normal",
    )


@pytest.mark.parametrize("log_label", ["absent", "No Label", "BENIGN"])
@pytest.mark.parametrize("incident_column", ["Label", "attack_cat"])
@pytest.mark.parametrize("log_name", ["a.csv", "z.csv"])
def test_logs_train_with_labelled_incidents(
    flows, write_file, load_data, log_label, incident_column, log_name, get_row_types
):
    is_normal = flows["Label"] == "BENIGN"
    log = flows[is_normal].assign(Label=log_label)
    write_file(log.drop(columns="Label") if log_label == "absent" else log, log_name)
    incident = flows[~is_normal].rename(columns={"Label": incident_column})
    dataset = load_data(write_file(incident, "incident.csv").parent)
    expected = flows["Label"].replace("BENIGN", "normal")
    actual = zip(dataset.table.numbers[:, 1].tolist(), get_row_types(dataset), strict=True)
    assert dict(actual) == dict(zip(flows["bytes"], expected, strict=True))


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [("Label", ["ok", "bad"], "as in --normal ok"), ("finding", ["c2", "rat"], "--label finding")],
)
def test_unclear_incident_labels_never_count_as_normal(
    flows, write_file, load_data, column, values, message
):
    flows = flows.drop(columns="Label")
    write_file(flows[:200], "a.csv")
    with pytest.raises(InputError, match=message):
        load_data(write_file(flows[200:].assign(**{column: values * 50}), "b.csv").parent)


@pytest.mark.parametrize("incident_name", ["a.csv", "z.csv"])
def test_binary_column_of_some_files_is_a_label_candidate(
    flows, write_file, load_data, incident_name
):
    flows = flows.drop(columns="Label")
    write_file(flows[:200], "log.csv")
    directory = write_file(flows[200:].assign(mark=[0, 1] * 50), incident_name).parent
    with pytest.raises(InputError, match="Pass --label mark or"):
        load_data(directory)
    assert np.bincount(load_data(directory, label="mark").row_type).tolist() == [250, 50]


def test_column_that_names_the_file_is_excluded(flows, write_file, load_data, get_columns):
    flows = flows.drop(columns="Label")
    write_file(flows[:200].assign(sensor="east"), "normal.csv")
    dataset = load_data(write_file(flows[200:].assign(sensor="west"), "flood.csv").parent)
    assert get_columns(dataset)["sensor"].reason == "it repeats the label"


def test_test_file_of_attacks_gets_held_out_normal_rows(flows, write_file, load_data):
    log = write_file(flows[:200].drop(columns="Label"))
    for test in (
        flows[200:].assign(Label="DoS"),
        write_file(flows[200:].drop(columns="Label"), "dos.csv"),
    ):
        dataset = load_data(log, test=test)
        assert np.bincount(dataset.row_type[dataset.test]).tolist() == [40, 100]
        assert not set(dataset.test) & {*dataset.train, *dataset.validation}


def test_unlabelled_test_file_is_rejected_beside_labelled_attacks(flows, load_data):
    with pytest.raises(InputError, match="no labels to test on"):
        load_data(flows, test=flows.drop(columns="Label"))


def test_placeholder_labels_do_not_hide_an_incident_files_candidate(flows, write_file, load_data):
    flows["Label"] = "No Label"
    write_file(flows[:200], "a.csv")
    with pytest.raises(InputError, match="Pass --label mark or"):
        load_data(write_file(flows[200:].assign(mark=1), "b.csv").parent)


@pytest.mark.parametrize("log_label", [{}, {"Label": "BENIGN"}], ids=str)
def test_incident_file_with_is_benign_0_holds_attacks(flows, write_file, load_data, log_label):
    flows = flows.drop(columns="Label")
    write_file(flows[:200].assign(**log_label), "a.csv")
    dataset = load_data(write_file(flows[200:].assign(is_benign=0), "b.csv").parent)
    assert (dataset.row_type > 0).tolist() == [False] * 200 + [True] * 100


def test_attacks_extracted_from_a_log_do_not_also_count_as_normal(
    flows, write_file, load_data, get_row_types
):
    write_file(flows.drop(columns="Label"), "log.csv")
    incident = flows[flows["Label"] != "BENIGN"]
    dataset = load_data(write_file(incident, "incident.csv").parent)
    assert sorted(get_row_types(dataset)) == sorted(flows["Label"].replace("BENIGN", "normal"))
    assert dataset.report.repairs == {
        "unlabelled copies of labelled attacks dropped": len(incident)
    }


@pytest.mark.parametrize("layout", ["camera/{}.csv", "2024/{}/monday.csv.gz", "{}/monday.csv"])
def test_any_part_of_a_path_may_be_the_label(
    flows, write_file, load_data, tmp_path, layout, get_row_types
):
    groups = flows.drop(columns="Label").groupby(flows["Label"])
    paths = [write_file(rows, layout.format(label)) for label, rows in groups]
    expected = sorted(flows["Label"].replace("BENIGN", "normal"), key=_normal_first)
    indirect = [paths[0].parent / os.path.relpath(path, paths[0].parent) for path in paths]
    for source in (tmp_path, paths, indirect, sorted({path.parent for path in paths})):
        assert get_row_types(load_data(source)) == expected


@pytest.mark.parametrize("values", [("F", "T"), (1, -1)], ids=str)
def test_incident_file_with_two_unknown_classes_is_rejected(flows, write_file, load_data, values):
    write_file(flows[:200].drop(columns="Label"), "a.csv")
    with pytest.raises(InputError, match="Pass --normal VALUE"):
        load_data(write_file(flows[200:].assign(Label=values * 50), "b.csv").parent)


def test_labelled_file_does_not_hide_another_files_candidate(flows, write_file, load_data):
    write_file(flows[:200], "a.csv")
    directory = write_file(flows[200:].drop(columns="Label").assign(mark=1), "b.csv").parent
    with pytest.raises(InputError, match="Pass --label mark or"):
        load_data(directory)
    assert load_data(directory, label="mark").row_type[200:].all()


def test_json_incident_file_beside_a_csv_log_is_read(flows, write_file, load_data):
    write_file(flows[:200].drop(columns="Label"), "a.csv")
    incident = flows[200:].assign(Label="c2").to_json(orient="records", lines=True)
    assert np.bincount(load_data(write_file(incident, "b.json").parent).row_type).tolist() == [
        200,
        100,
    ]


def test_directory_that_matches_the_normal_option_stays_normal(flows, write_file, load_data):
    flows = flows.drop(columns="Label")
    write_file(flows[:200], "office/virus_scan.csv")
    root = write_file(flows[200:], "lab/monday.csv").parents[1]
    assert np.bincount(load_data(root, normal="office").row_type).tolist() == [200, 100]
