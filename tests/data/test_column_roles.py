import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from raysearch.data import DataReport, load_dataset, stream_batches
from raysearch.data.metadata import ColumnReport
from raysearch.data.schema import ColumnRoles
from raysearch.errors import InputError
from raysearch.terminal.data_report import render_data_report

ROW = np.arange(300)
LEAKS = {
    "Flow ID": (ROW * 7 % 300, "identifier"),
    "token": ([f"C{n * 7919:x}z" for n in ROW], "identifier"),
    "Src IP": (ROW % 5, "address"),
    "peer": ([f"10.0.0.{n % 9}" for n in ROW], "address"),
    "station": ([f"aa:bb:cc:00:11:0{n % 9}" for n in ROW], "address"),
    "Timestamp": (ROW % 50, "time"),
    "seen": ([f"0{1 + n % 9}/07/2019 03:25 AM" for n in ROW], "time"),
    "captured": (pd.date_range("2024-01-01", periods=300, freq="h"), "time"),
    "first_seen_ms": (1.7e12 + ROW * 13, "time"),
    "n": (ROW + 40, "row index"),
}


@pytest.mark.parametrize("name", LEAKS)
def test_leaking_column_is_excluded_unless_kept(flows, load_data, get_columns, name):
    flows[name], reason = LEAKS[name]
    assert get_columns(load_data(flows))[name].role == "left out"
    assert reason in get_columns(load_data(flows))[name].reason
    assert get_columns(load_data(flows, keep=[name]))[name].inputs


@pytest.mark.parametrize(
    "name", ["Idle Mean", "is_sm_ips_ports", "ct_src_dport_ltm", "valid", "response_time", "y"]
)
def test_measurement_with_an_identifier_like_name_is_a_feature(flows, load_data, get_columns, name):
    flows[name] = flows["bytes"] // 7
    assert get_columns(load_data(flows))[name].role == "number"


def test_drop_ignores_case_and_a_typo_gets_a_suggestion(flows, load_data, get_columns):
    assert get_columns(load_data(flows, drop="Bytes"))["bytes"].reason == "--drop"
    with pytest.raises(InputError, match=r"no column 'bites'. Did you mean 'bytes'"):
        load_data(flows, drop=["bites"])


def test_ports_fall_into_three_ranges(flows, load_data, encode_all):
    flows["Dst Port"] = ["0", "1023", "0x400", "49151", "49152", "65535", "-", "70000"] + [
        "80"
    ] * 292
    expected = [[1, 0, 0]] * 2 + [[0, 1, 0]] * 2 + [[0, 0, 1]] * 2 + [[0, 0, 0]] * 2
    assert encode_all(load_data(flows))[:8, -3:].tolist() == expected


def test_separating_columns_are_features_with_a_warning(flows, load_data, get_columns):
    flows["urgent"] = (flows["Label"] == "DoS") * 3
    flows["rate"] = (flows["Label"] != "BENIGN") * 9 + ROW % 7
    reports = get_columns(load_data(flows))
    assert (reports["urgent"].inputs, reports["urgent"].reason) == (1, "constant in normal rows")
    assert reports["rate"].inputs == 1
    assert reports["rate"].warning == "separates_classes"
    stored = reports["rate"].model_dump(exclude={"warning"})
    assert ColumnReport(**stored) == reports["rate"]


@pytest.mark.parametrize("codes", [(0, 1, 1), (7, 2, 5), ("a", "b", "c"), (None, 1, 1)])
def test_label_duplicate_is_excluded_unless_kept(flows, load_data, get_columns, codes):
    clean = load_data(flows)
    flows["c7"] = flows["Label"].map(dict(zip(["BENIGN", "DoS", "Port Scan"], codes, strict=True)))
    assert get_columns(load_data(flows))["c7"].reason == "it repeats the label"
    assert load_data(flows).fingerprint == clean.fingerprint
    assert get_columns(load_data(flows, keep="c7"))["c7"].inputs


def test_later_rows_revise_the_inferred_roles(flows, load_data, get_columns):
    late = pd.concat([flows] * 20, ignore_index=True).drop(columns="Label")
    late["service"] = ["-"] * 5900 + ["http"] * 100
    late["verdict"] = ["flood"] * 5500 + ["normal"] * 500
    reports = get_columns(load_data(late))
    assert (reports["service"].role, reports["verdict"].role) == ("category", "label")


def test_report_round_trips_through_json_and_escapes_names(flows, load_data):
    flows = flows.rename(columns={"bytes": "[/red]\x1b[2Jbytes"}).replace("DoS", "[bold]DoS")
    report = load_data(flows).report
    assert DataReport.model_validate_json(report.model_dump_json()) == report
    console = Console(width=120)
    with console.capture() as capture:
        console.print(render_data_report(report))
    assert "[/red]" in capture.get()
    assert "[bold]DoS" in capture.get()
    assert "\x1b[2J" not in capture.get()


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("Src IP dec", 3232238130 - ROW % 5, "left out"),
        ("sourceIPv4Address", 167773847 + ROW % 5, "left out"),
        ("dst_oui", ["00:0c:29", "f4:ca:e5"] * 150, "left out"),
        ("reply_seen_ms", (1.6e12 + ROW * 9000) * (ROW % 10 > 0), "left out"),
        ("x8", 1.6e9 + ROW * 7, "left out"),
        ("clock", [f"09:{n % 60:02}:00" for n in ROW], "left out"),
        ("Attempted Category", ROW % 3 - 1, "left out"),
        ("attack_note", ["---", "fast"] * 150, "left out"),
        ("local_orig", None, "left out"),
        ("Dst Pt", ROW % 3 * 443, "port"),
        ("sourceTransportPort", ROW * 99, "port"),
        ("protocolIdentifier", ROW % 2 * 11 + 6, "category"),
        ("http.request.method", ["0.0"] * 280 + ["GET", "POST"] * 10, "category"),
        ("tcp_flags", ["02", "12", "1b"] * 100, "category"),
        ("app", pd.Categorical([3, 70, 900] * 100), "category"),
        ("traffic_class", [0, 32, 184] * 100, "number"),
        ("flow_label", ROW % 2, "number"),
        ("stcpb", ROW * 7e6 + 1e9, "number"),
    ],
)
def test_role_follows_from_name_and_values(flows, load_data, get_columns, name, values, role):
    flows[name] = values
    assert get_columns(load_data(flows))[name].role == role


def test_column_missing_in_normal_rows_and_one_attack_is_a_feature(flows, load_data, get_columns):
    flows["icmp_type"] = flows["Label"].map({"DoS": 8})
    assert get_columns(load_data(flows))["icmp_type"].role == "number"


def test_separating_text_is_excluded_unless_it_is_a_traffic_field(flows, load_data, get_columns):
    is_normal = flows["Label"] == "BENIGN"
    flows["remark"] = np.where(is_normal, ROW % 2, 2 + ROW % 3).astype(str) + "th"
    flows["proto"] = np.where(is_normal, "tcp", "udp")
    reports = get_columns(load_data(flows))
    assert (reports["remark"].role, reports["remark"].warning) == ("left out", "duplicates_label")
    assert (reports["proto"].role, reports["proto"].warning) == ("category", "separates_classes")


def test_some_numbers_with_units_are_rejected(flows, load_data):
    flows["bytes"] = flows["bytes"].astype(str).where(ROW % 10 > 0, "12.5 MB")
    with pytest.raises(InputError, match=r"units, such as '12\.5 MB'"):
        load_data(flows)


def test_rename_maps_columns_in_training_and_scoring(flows, write_file, load_data):
    other = flows.rename(columns={"bytes": "octets", "Label": "a=b"})
    paths = [write_file(other[:100], "a.csv"), write_file(flows[100:], "b.csv")]
    dataset = load_data(paths, rename=["octets=bytes", "a=b=Label"])
    assert dataset.fingerprint == load_data(flows).fingerprint
    (batch,) = stream_batches(other, dataset.schema)
    np.testing.assert_array_equal(batch.table.numbers, dataset.table.numbers)
    for rename, message in (
        ({"octet": "x"}, "Did you mean 'octets'"),
        ("octets=skew", "two columns"),
    ):
        with pytest.raises(InputError, match=message):
            load_data(other, rename=rename)


def test_stored_roles_reproduce_the_data_set(flows, load_data):
    flows = flows.assign(empty=None, copy=flows["Label"].map(len), note=flows["Label"].str[1:3])
    dataset = load_data(flows)
    roles = ColumnRoles.model_validate_json(dataset.roles.model_dump_json())
    resumed = load_dataset(flows, roles=roles)
    assert (resumed.fingerprint, resumed.report) == (dataset.fingerprint, dataset.report)


@pytest.mark.parametrize(
    ("name", "normal_value", "attack_values", "role"),
    [
        ("kind", 0, 1 + ROW % 4, "left out"),
        ("kind", np.nan, ROW % 4, "left out"),
        ("flag", 0, 1, "left out"),
        ("y_true", 0, ROW % 20 > 0, "left out"),
        ("kind", 0, ROW % 4, "number"),
        ("kind", 0, 1.5 + ROW % 4, "number"),
        ("kind", 0, 1 + ROW * 7 % 300, "number"),
        ("syn_count", 0, 1 + ROW % 4, "number"),
    ],
)
def test_attack_code_is_excluded_and_a_measurement_is_not(
    flows, load_data, get_columns, name, normal_value, attack_values, role
):
    flows[name] = np.where(flows["Label"] == "BENIGN", normal_value, attack_values)
    assert get_columns(load_data(flows))[name].role == role


def test_one_hot_columns_of_the_label_are_excluded(flows, load_data):
    flows = flows.replace({"DoS": "smurf", "Port Scan": "Guess Passwd"})
    one_hot = pd.get_dummies(flows["Label"], prefix="is", drop_first=True)
    assert load_data(flows.join(one_hot)).fingerprint == load_data(flows).fingerprint


@pytest.mark.parametrize(("name", "role"), [("family", "left out"), ("http_method", "category")])
def test_text_of_most_attacks_and_no_normal_row_is_an_annotation(
    flows, load_data, get_columns, name, role
):
    flows[name] = flows["Label"].map({"DoS": "a", "Port Scan": "b"}).where(ROW % 30 > 0)
    assert get_columns(load_data(flows))[name].role == role


def test_label_duplicate_is_excluded_with_few_attacks(flows, load_data, get_columns):
    flows["Label"] = flows["c7"] = (ROW < 8) * 1
    assert get_columns(load_data(flows))["c7"].reason == "it repeats the label"
