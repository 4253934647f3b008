"""Generated rows under each exporter's header. Expected values come from the generating table."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysearch import InputError
from raysearch.data import Encoding, stream_batches
from raysearch.data.formats import text
from raysearch.data.streaming import InputFindings

ROW_COUNT = 120
ROW = np.arange(ROW_COUNT)


def get_numbers(dataset, name):
    return dataset.table.numbers[:, dataset.table.numeric.index(name)].tolist()


def get_roles(dataset):
    return {column.name: column.role for column in dataset.report.columns}


@pytest.fixture
def conn():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "ts": 1.7e9 + ROW * 3.5,
            "id.orig_h": "10.0.0.1",
            "id.resp_p": rng.choice([53, 8080], ROW_COUNT),
            "service": rng.choice(["dns", "http,ssl"], ROW_COUNT),
            "duration": rng.integers(1, 999, ROW_COUNT) / 8,
            "orig_bytes": rng.integers(1, 99, ROW_COUNT),
            "resp_bytes": rng.integers(1000, 9999, ROW_COUNT),
            "conn_state": rng.choice(["SF", "S0"], ROW_COUNT),
            "history": rng.choice(["ShAD", "shad"], ROW_COUNT),
        }
    )


def to_zeek(rows, separator="\t", unset="-", path="conn", set_separator=","):
    escaped = "".join(f"\\x{ord(character):02x}" for character in separator)
    directives = [["#set_separator", set_separator], ["#unset_field", unset], ["#path", path]]
    directives += [["#fields", *rows], ["#types", *["string"] * rows.shape[1]]]
    cells = rows.astype(object).fillna(unset).map(lambda v: str(v).replace(",", set_separator))
    lines = [*directives, *cells.to_numpy(), ["#close", "2024-01-01-01-00-00"]]
    return f"#separator {escaped}\n" + "".join(separator.join(line) + "\n" for line in lines)


def to_json_lines(rows):
    return "".join(json.dumps(row.dropna().to_dict()) + "\n" for _, row in rows.iterrows())


@pytest.mark.parametrize(
    "directives",
    [{}, {"separator": "|"}, {"separator": "::"}, {"unset": "UNSET"}, {"set_separator": "|"}],
    ids=str,
)
def test_zeek_directives_are_applied(conn, write_file, load_data, directives):
    conn.loc[ROW % 3 > 0, ["duration", "service"]] = None
    dataset = load_data(write_file(to_zeek(conn, **directives), "conn.log"))
    assert dataset.fingerprint == load_data(conn).fingerprint
    assert (dataset.report.exporter, dataset.report.repairs) == ("Zeek", {})


@pytest.mark.parametrize("block_size", [1 << 22, 50])
def test_concatenated_zeek_logs_follow_each_fields_directive(
    conn, write_file, load_data, monkeypatch, block_size
):
    monkeypatch.setitem(text.read_blocks.__kwdefaults__, "size", block_size)
    conn["orig_pkts"] = np.where(ROW < 80, np.nan, ROW % 7)
    conn.loc[80:, "duration"] = np.nan
    first, reordered = conn[:40].drop(columns="orig_pkts"), conn[40:80].iloc[:, -2::-1]
    log = to_zeek(first) + to_zeek(reordered, "|") + to_zeek(conn[80:].drop(columns="duration"))
    dataset = load_data(write_file(log, "conn.log"))
    assert dataset.fingerprint == load_data(conn).fingerprint
    assert dataset.report.repairs["rows whose #fields line lacks 'duration', read as missing"] == 40


def test_concatenated_zeek_logs_of_two_types_are_rejected(conn, write_file, load_data):
    with pytest.raises(InputError, match="conn and dns logs"):
        load_data(write_file(to_zeek(conn) + to_zeek(conn.iloc[:, :3], path="dns"), "all.log"))


@pytest.mark.parametrize("serialise", [to_zeek, to_json_lines])
def test_zeek_directory_gives_its_rotated_conn_logs(conn, write_file, load_data, serialise):
    write_file(gzip.compress(serialise(conn[:70]).encode()), "z/conn.00:00:00-01:00:00.log.gz")
    write_file(serialise(conn[:0]), "z/conn.01:00:00-02:00:00.log")
    write_file(serialise(conn.iloc[:, :3].assign(query="a.example")), "z/dns.log")
    write_file("no table\n", "z/conn-summary.log")
    dataset = load_data(write_file(serialise(conn[70:]), "z/conn.log").parent)
    assert dataset.fingerprint == load_data(conn).fingerprint
    assert "dns.log" in dataset.report.notes[0]


def test_corrupt_flow_log_in_a_directory_is_not_skipped(conn, write_file, load_data):
    write_file(b"not gzip", "z/conn.1.log.gz")
    with pytest.raises(InputError, match=r"Cannot read .*conn\.1\.log\.gz"):
        load_data(write_file(to_zeek(conn), "z/conn.log").parent)


@pytest.mark.parametrize("omitted_rows", [ROW < 60, ROW >= 60])
def test_fields_that_a_json_file_omits_are_missing(conn, write_file, load_data, omitted_rows):
    conn.loc[omitted_rows, ["service", "duration"]] = None
    dataset = load_data([write_file(to_json_lines(conn[i : i + 60]), f"{i}.log") for i in (0, 60)])
    np.testing.assert_array_equal(get_numbers(dataset, "duration"), conn["duration"])
    assert get_roles(dataset)["service"] == "category"


def test_json_fields_that_first_occur_late_are_read(conn, write_file, load_data, monkeypatch):
    monkeypatch.setitem(text.read_blocks.__kwdefaults__, "size", 2000)
    conn.loc[:59, "duration"] = None
    conn["label"] = np.where(ROW < 60, None, np.where(ROW % 2, "benign", "flood"))
    dataset = load_data(write_file(to_json_lines(conn), "conn.log"))
    assert get_numbers(dataset, "duration") == conn["duration"][60:].tolist()
    assert np.bincount(dataset.row_type).tolist() == [30, 30]


def test_json_log_of_another_type_is_rejected(conn, write_file, load_data):
    paths = [
        write_file(to_json_lines(rows), f"{rows.shape[1]}.log") for rows in (conn, conn.iloc[:, :3])
    ]
    with pytest.raises(InputError, match=r"3\.log has no column 'service'"):
        load_data(paths)


def test_json_with_pythons_non_finite_numbers_is_read(write_file, load_data):
    values = [np.nan, np.inf, -np.inf, *ROW**2.0]
    path = write_file(
        "".join(json.dumps({"rate": value, "size": 1}) + "\n" for value in values), "f.jsonl"
    )
    np.testing.assert_array_equal(get_numbers(load_data(path), "rate"), values)


def test_suricata_directory_gives_the_flow_events(write_file, load_data, monkeypatch):
    monkeypatch.setitem(text.read_blocks.__kwdefaults__, "size", 2000)
    events = [{"event_type": "stats", "stats": {"capture": {"packets": 1}}}] * 100
    for n in range(ROW_COUNT):
        flow = {"pkts_toserver": n * n, "alerted": n % 9 == 0, "bypassed": {"pkts": n % 4}}
        tcp = {"tcp_flags": ["02", "1b", "13"][n % 3]} | ({"fin": True} if n % 2 else {})
        events += [{"event_type": "flow", "dest_port": 443, "flow": flow, "tcp": tcp}]
        events += [{"event_type": "alert", "dest_port": 80, "flow": {"pkts_toserver": -1}}]
    write_file("[1] Notice: engine started\n", "s/suricata.log")
    path = write_file("".join(json.dumps(event) + "\n" for event in events), "s/eve.json.1")
    dataset = load_data(path.parent)
    assert get_numbers(dataset, "flow.pkts_toserver") == (ROW**2).tolist()
    assert get_numbers(dataset, "flow.bypassed.pkts") == (ROW % 4).tolist()
    categories = {feature.name: feature.categories for feature in dataset.schema.features}
    assert categories["tcp.tcp_flags"] == ("02", "13", "1b")
    assert categories["tcp.fin"] == ("", "true")
    assert get_roles(dataset)["flow.alerted"] == "left out"
    assert dataset.report.repairs == {"events that are not flows skipped": 220}
    assert "mixes the event types" in load_data(pd.json_normalize(events)).report.notes[1]


@pytest.mark.parametrize("block_size", [1 << 22, 10])
def test_nfdump_summaries_are_not_flows(write_file, load_data, monkeypatch, block_size):
    monkeypatch.setitem(text.read_blocks.__kwdefaults__, "size", block_size)
    times = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="s")
    rows = pd.DataFrame({"ts": times, "td": ROW / 4, "sa": "10.0.0.1", "sp": 50000, "dp": 443.0})
    rows = rows.assign(pr=6, ipkt=ROW % 5).replace({"dp": {443.0: 3.1}})
    summary = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n60,2200,15001000,8,7,14\n"
    content = "".join(part.to_csv(index=False) + summary for part in (rows[:60], rows[60:]))
    dataset = load_data(write_file(content), time_column="ts")
    assert get_numbers(dataset, "td") == rows["td"].tolist()
    assert [get_roles(dataset)[name] for name in ("sp", "dp", "pr")] == ["port", "port", "category"]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("Bytes", ["  12.5 M", "1.0 G", "3 K", "7"], [12.5e6, 1e9, 3000, 7]),
        ("Duration", ["00:00:04.5", "01:02:03", "1 days 00:00:01"], [4.5, 3723, 86401]),
        ("ip.ttl", ["64,63", "64,128", "255"], [64, 64, 255]),
    ],
)
def test_exporters_notations_are_numbers(write_file, load_data, name, cells, expected):
    rows = pd.DataFrame({name: np.resize(cells, ROW_COUNT), "frame.len": ROW**2, "ip.len": 9})
    assert get_numbers(load_data(write_file(rows)), name) == np.resize(expected, ROW_COUNT).tolist()


def test_ctu_labels_need_no_option(write_file, load_data):
    labels = ["From-Normal-V42-Grill", "From-Normal-V42-Jist", "Background-UDP", "From-Botnet-V42"]
    rows = pd.DataFrame(
        {"Dur": ROW**2, "TotPkts": ROW % 9, "Sport": np.resize(["0x0303", "60000"], ROW_COUNT)}
    )
    rows["Label"] = np.resize([f"flow={label}" for label in labels], ROW_COUNT)
    path = write_file(rows, "argus/capture.binetflow")
    assert np.bincount(load_data(path.parent).row_type).tolist() == [60, 30]
    assert np.bincount(load_data(path, normal=["*normal*", "*Back*"]).row_type).tolist() == [90, 30]


def test_argus_service_names_are_ports(write_file, load_data, encode_all, monkeypatch):
    monkeypatch.setattr("socket.getservbyname", {"domain": 53, "mysql": 3306}.__getitem__)
    rows = pd.DataFrame(
        {"Dur": ROW**2, "TotPkts": 1, "Dport": np.resize(["domain", "mysql", "60000"], ROW_COUNT)}
    )
    np.testing.assert_array_equal(encode_all(load_data(write_file(rows)))[:3, 2:], np.eye(3))


CIC_HEADERS = [
    """Destination Port,Flow Duration,Total Backward Packets,Total Length of Fwd Packets,
Flow Bytes/s,Fwd IAT Total,Min Packet Length,Packet Length Variance,
CWE Flag Count,Average Packet Size,
Avg Fwd Segment Size,Fwd Avg Bytes/Bulk,Bwd Avg Bulk Rate,Init_Win_bytes_forward,act_data_pkt_fwd,
min_seg_size_forward,Fwd Header Length,Fwd Header Length.1""",
    """Dst Port,Flow Duration,Tot Bwd Pkts,TotLen Fwd Pkts,Flow Byts/s,Fwd IAT Tot,Pkt Len Min,
Pkt Len Var,CWE Flag Count,Pkt Size Avg,Fwd Seg Size Avg,Fwd Byts/b Avg,Bwd Blk Rate Avg,
Init Fwd Win Byts,Fwd Act Data Pkts,Fwd Seg Size Min,Fwd Header Len""",
    """Dst Port,Flow Duration,Total Bwd packets,Total Length of Fwd Packet,Flow Bytes/s,
Fwd IAT Total,Packet Length Min,Packet Length Variance,CWR Flag Count,Average Packet Size,
Fwd Segment Size Avg,Fwd Bytes/Bulk Avg,Bwd Bulk Rate Avg,FWD Init Win Bytes,Fwd Act Data Pkts,
Fwd Seg Size Min,Fwd Header Length""",
    """dst_port,flow_duration,tot_bwd_pkts,totlen_fwd_pkts,flow_byts_s,fwd_iat_tot,pkt_len_min,
pkt_len_var,cwe_flag_count,pkt_size_avg,fwd_seg_size_avg,fwd_byts_b_avg,bwd_blk_rate_avg,
init_fwd_win_byts,fwd_act_data_pkts,fwd_seg_size_min,fwd_header_len""",
]


@pytest.mark.parametrize("generation", range(len(CIC_HEADERS)))
def test_cicflowmeter_headers_are_interchangeable(load_data, encode_all, generation):
    values = np.random.default_rng(0).integers(0, 60000, (ROW_COUNT, 17))[:, [*range(17), 16]]
    headers = [header.replace("\n", "").split(",") for header in CIC_HEADERS]
    frames = [pd.DataFrame(values[:, : len(header)], columns=header) for header in headers]
    dataset = load_data(frames[generation].assign(Protocol=6))
    encoding = Encoding.fit(dataset, dataset.train, "minmax")
    for frame in frames:
        findings = InputFindings()
        (batch,) = stream_batches(frame.iloc[:, ::-1], dataset.schema, findings=findings)
        np.testing.assert_array_equal(encoding.encode(batch.table), encode_all(dataset))
        assert findings.list_warnings() == ["Absent columns, read as missing values: 'Protocol'."]


def test_aliases_never_swap_directions(load_data):
    schema = load_data(pd.DataFrame({"src_dst_bytes": ROW**2})).schema
    with pytest.raises(InputError, match="has no column 'src_dst_bytes'"):
        list(stream_batches(pd.DataFrame({"dst_src_bytes": ROW}), schema))


@pytest.mark.parametrize("labels", [[0, 1], ["Benign", "DoS/Hulk"]])
@pytest.mark.parametrize("keys", [["label"], ["day", "label"], ["label", "day"]])
def test_partition_keys_are_columns_but_not_features(load_data, tmp_path, labels, keys):
    rows = pd.DataFrame(
        {"size": ROW**2, "label": np.resize(labels, ROW_COUNT), "day": ROW // 20 + 1}
    )
    rows[["size", *keys]].to_parquet(tmp_path / "hive", partition_cols=keys)
    for source in (tmp_path / "hive", sorted(tmp_path.rglob("*.parquet"))):
        dataset = load_data(source)
        assert dataset.table.numeric == ("size",)
        assert (dataset.row_type == dataset.table.numbers[:, 0] % 2).all()
    if "day" in keys:
        dataset = load_data(tmp_path / "hive", time_column="day")
        assert dataset.table.numbers[dataset.test].min() == 100**2


def test_binary_partition_key_requires_an_option(load_data, tmp_path):
    pd.DataFrame({"size": ROW**2, "k": ROW % 2}).to_parquet(tmp_path / "hive", partition_cols=["k"])
    with pytest.raises(InputError, match="Pass --label k or"):
        load_data(tmp_path / "hive")
    assert load_data(tmp_path / "hive", label="k").types == ("normal", "attack")


def test_nested_parquet_is_flattened(load_data, tmp_path):
    flow = [{"bytes": n * n, "tcp": {"window": n % 7}} for n in range(ROW_COUNT)]
    pq.write_table(pa.table({"flow": flow, "flow.age": ROW % 3}), tmp_path / "flows-10:30.parquet")
    dataset = load_data(tmp_path / "flows-10:30.parquet")
    assert dataset.table.numeric == ("flow.bytes", "flow.tcp.window", "flow.age")
    np.testing.assert_array_equal(dataset.table.numbers, np.c_[ROW**2, ROW % 7, ROW % 3])


def test_arff_declarations_are_applied(write_file, load_data):
    header = "@relation r\n  @attribute size numeric\n\t@ATTRIBUTE service{1, 2,30}\n@data\n"
    rows = "".join(f"{n * n},{(1, 2, 30)[n % 3]}\n" for n in range(ROW_COUNT))
    dataset = load_data(write_file(header + rows, "f.arff"))
    assert get_roles(dataset) == {"size": "number", "service": "category"}
    with pytest.raises(InputError, match="sparse ARFF"):
        load_data(write_file(header + "% rows\n{0 5,1 2}\n", "f.arff"))


@pytest.mark.parametrize(
    ("name", "exporter", "row_count", "normal_count", "excluded"),
    [
        ("cic-ddos2019-sample", "CICFlowMeter", 8000, 500, ["Timestamp", "Inbound"]),
        ("cicids2017-sample", "CICFlowMeter", 12000, 9973, []),
        (
            "iot-23-capture-34",
            "Zeek",
            23145,
            1923,
            ["ts", "uid", "id.orig_h", "id.resp_h", "local_orig", "local_resp", "tunnel_parents"],
        ),
        (
            "nf-bot-iot-v2-sample",
            "NetFlow",
            7318,
            1285,
            ["IPV4_SRC_ADDR", "IPV4_DST_ADDR", "DNS_QUERY_ID", "Dataset"],
        ),
    ],
)
def test_real_flow_samples_need_no_option(
    data_dir, load_data, name, exporter, row_count, normal_count, excluded
):
    dataset = load_data(data_dir / f"flows/{name}.csv.gz")
    assert (dataset.report.exporter, len(dataset.table)) == (exporter, row_count)
    assert np.count_nonzero(dataset.row_type == 0) == normal_count
    assert [name for name, role in get_roles(dataset).items() if role == "left out"] == excluded


def test_concatenated_zeek_json_gives_the_conn_events(conn, write_file, load_data):
    dns = conn.iloc[:30, :3].assign(query="a.example")
    dataset = load_data(write_file(to_json_lines(dns) + to_json_lines(conn)))
    assert dataset.fingerprint == load_data(conn).fingerprint
    assert dataset.report.repairs == {"events that are not flows skipped": 30}


def test_suricata_alert_log_in_a_directory_is_not_a_flow_log(write_file, load_data):
    counters = [{"pkts_toserver": n * n, "bytes_toserver": n % 7} for n in range(ROW_COUNT)]
    flows = pd.DataFrame({"event_type": "flow", "flow": counters})
    write_file(to_json_lines(flows.assign(event_type="alert")), "alerts.json")
    assert load_data(write_file(to_json_lines(flows), "eve.json").parent).report.files == (
        "eve.json",
    )


def test_spaces_after_zeek_directives_are_ignored(conn, write_file, load_data):
    conn.loc[ROW % 3 > 0, ["duration", "service"]] = None
    log = to_zeek(conn, unset="UNSET", set_separator="|").replace("\n", "  \n")
    assert load_data(write_file(log, "conn.log")).fingerprint == load_data(conn).fingerprint


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}"], ids=ascii)
def test_joined_labels_may_have_no_break_spaces(conn, write_file, load_data, space):
    labels = np.resize(["Benign   -", "Malicious   Okiru", "Malicious   C&C"], ROW_COUNT)
    log = to_zeek(conn.assign(**{"tunnel_parents   label   detailed-label": "-   " + labels}))
    dataset = load_data(write_file(log.replace("   ", space * 3), "conn.log.labeled"))
    assert np.array(dataset.types)[dataset.row_type].tolist() == ["normal", "Okiru", "C&C"] * 40
