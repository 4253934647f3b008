import csv
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from raysearch.data.formats import open_file, text
from raysearch.data.formats.cell_parsing import to_numbers
from raysearch.data.limits import LIMITS
from raysearch.errors import InputError


def to_csv(flows, **options):
    return flows.to_csv(index=False, **options)


def set_cells(flows, column, rows, cell):
    flows[column] = flows[column].astype(object)
    flows.loc[rows, column] = cell
    return flows


FILE_VARIANTS = {
    "tabs": lambda f: to_csv(f, sep="\t"),
    "bars": lambda f: to_csv(f, sep="|"),
    "semicolons and decimal commas": lambda f: to_csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: to_csv(f, decimal=","),
    "thousands": lambda f: to_csv(f.assign(bytes=f["bytes"].map("{:,}".format))),
    "all quoted": lambda f: to_csv(f, quoting=csv.QUOTE_ALL),
    "Windows": lambda f: "\ufeff" + to_csv(f, lineterminator="\r\n"),
    "old Mac": lambda f: to_csv(f, lineterminator="\r"),
    "spaces": lambda f: to_csv(f).replace(",", " , "),
    "no-break spaces": lambda f: (
        to_csv(f.assign(bytes=f["bytes"].map("{:_}".format)))
        .translate(str.maketrans("_ ", "\N{NARROW NO-BREAK SPACE}\N{NO-BREAK SPACE}"))
        .replace(",", "\N{NO-BREAK SPACE},")
    ),
    "upper case": lambda f: to_csv(f).upper(),
    "title": lambda f: "Export of Monday, 3 March\n\n" + to_csv(f),
    "padded title": lambda f: "Export,,,,\n,,,,\n" + to_csv(f),
    "comments": lambda f: "# by a sensor\n" + to_csv(f) + "# the end\n",
    "blank lines": lambda f: to_csv(f).replace("\n", "\n\n") + "  \n,,,,\n",
    "trailing separators": lambda f: to_csv(f).replace("\n", ",\n"),
    "repeated header": lambda f: to_csv(f[:100]) + "\ufeff" + to_csv(f[100:]),
    "row index": lambda f: f.to_csv(),
    "hexadecimal": lambda f: to_csv(f.assign(bytes=f["bytes"].map(hex))),
    "total row": lambda f: to_csv(f) + "Total,1,2\n",
}


@pytest.mark.parametrize("make_variant", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variant_matches_the_dataframe(flows, write_file, load_data, encode_all, make_variant):
    clean, variant = load_data(flows), load_data(write_file(make_variant(flows)))
    np.testing.assert_array_equal(encode_all(variant), encode_all(clean))
    np.testing.assert_array_equal(variant.row_type, clean.row_type)
    np.testing.assert_array_equal(variant.train, clean.train)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compression_does_not_change_the_fingerprint(flows, write_file, load_data, suffix):
    assert (
        load_data(write_file(flows, f"f.csv.{suffix}")).fingerprint == load_data(flows).fingerprint
    )


def test_zstandard_is_read(flows, write_file, load_data):
    packed = pa.compress(to_csv(flows).encode(), "zstd", asbytes=True)
    assert load_data(write_file(packed, "f.csv.zst")).fingerprint == load_data(flows).fingerprint


def test_parquet_and_multiple_files_match_the_dataframe(flows, write_file, load_data, tmp_path):
    flows.astype({"proto": "category"}).to_parquet(tmp_path / "f.parquet")
    halves = [
        write_file(flows[:100], "a.csv"),
        write_file(flows[100:].iloc[:, ::-1], "b.tsv", sep="\t"),
    ]
    assert load_data(tmp_path / "f.parquet").fingerprint == load_data(flows).fingerprint
    assert load_data(halves).fingerprint == load_data(flows).fingerprint


def test_header_rows_inside_a_dataframe_are_dropped(flows, write_file, load_data, encode_all):
    joined = pd.read_csv(write_file(to_csv(flows[:100]) + to_csv(flows[100:])))
    np.testing.assert_array_equal(encode_all(load_data(joined)), encode_all(load_data(flows)))


def test_arrays_are_read_with_or_without_labels(load_data):
    features = np.random.default_rng(0).normal(size=(60, 3))
    labelled = load_data((features, np.arange(60) % 2))
    np.testing.assert_array_equal(labelled.table.numbers, features.astype(np.float32))
    assert labelled.types == ("normal", "attack")
    assert load_data(features).types == ("normal",)
    with pytest.raises(InputError, match="60 rows but 2 labels"):
        load_data((features, [0, 1]))


def test_zeek_tsv_and_json_give_equal_inputs(flows, write_file, load_data, encode_all, get_columns):
    log = flows.drop(columns="Label").assign(
        ts=1.7e9 + np.arange(300) / 7, local_orig=flows["skew"] > 0, history="ShAD"
    )
    log = log.assign(**{"id.orig_h": "10.0.0.1", "id.resp_p": 443})
    log.loc[::3, ["duration", "history"]] = np.nan, "shad"
    rows = log.replace({"local_orig": {True: "T", False: "F"}})
    tsv = load_data(
        write_file(
            "#separator \\x09\n#path\tconn\n#fields\t"
            + "\t".join(log)
            + "\n#types"
            + "\tstring" * log.shape[1]
            + "\n"
            + to_csv(rows, sep="\t", header=False, na_rep="-")
            + "#close\t2024-01-01\n",
            "conn.log",
        )
    )
    json = load_data(write_file(log.to_json(orient="records", lines=True), "json/conn.log"))
    np.testing.assert_array_equal(encode_all(tsv), encode_all(json))
    roles = {name: column.role for name, column in get_columns(tsv).items()}
    assert (roles["ts"], roles["id.orig_h"], roles["id.resp_p"]) == ("left out", "left out", "port")
    assert get_columns(tsv)["duration"].reason == "100 missing"
    assert get_columns(tsv)["history"].inputs == 2


def test_labels_that_iot23_appends_with_spaces_are_columns(flows, write_file, load_data):
    rows = to_csv(flows, sep="\t").splitlines()
    log = "#fields\t" + "\n".join("   ".join(row.rsplit("\t", 1)) for row in rows)
    assert (
        load_data(write_file(log, "conn.log.labeled")).fingerprint == load_data(flows).fingerprint
    )


@pytest.mark.parametrize("ending", [".", ",21", ",21,"])
def test_kdd_rows_are_recognised_without_a_header(write_file, load_data, ending):
    labels = ["normal", "smurf"] * 10
    rows = [f"{n * n},tcp,http,SF{',0' * 37},{label}{ending}" for n, label in enumerate(labels)]
    dataset = load_data(write_file("\n".join(rows)))
    assert dataset.types == ("normal", "smurf")
    assert len(dataset.schema.features) == 41
    assert dataset.table.numeric[:2] == ("duration", "src_bytes")


def test_arff_matches_the_equivalent_csv(data_dir, load_data):
    arff, plain = (
        load_data(data_dir / f"nsl-kdd/KDDTest-21.{kind}.gz") for kind in ("arff", "txt")
    )
    np.testing.assert_array_equal(arff.table.numbers, plain.table.numbers)


def test_duplicate_column_names_are_numbered(flows, write_file, load_data):
    dataset = load_data(write_file(to_csv(flows).replace("skew", "bytes")))
    assert dataset.table.numeric == ("duration", "bytes", "bytes.1")


def test_every_repair_is_counted(flows, write_file, load_data, get_columns):
    set_cells(flows, "duration", [1, 2, 3], ["Infinity", "-", "oops"])
    set_cells(flows, "bytes", [4], "0x1F")
    set_cells(flows, "Label", [5, 6], ["", "Web @ Attack"])
    content = to_csv(flows[:50]) + to_csv(flows[50:]) + ",,,,\n"
    dataset = load_data(write_file(b"A title\n" + content.encode().replace(b"@", b"\x96")))
    assert dataset.report.repairs == {
        "title lines skipped": 1,
        "repeated header rows skipped": 1,
        "bytes that are not UTF-8, replaced": 1,
        "cells of 'duration' that are not numbers, read as missing": 1,
        "hexadecimal or true/false cells of 'bytes' read as numbers": 1,
        "rows without values dropped": 1,
        "rows without a label dropped": 1,
    }
    assert get_columns(dataset)["duration"].reason == "2 missing; 1 infinite"
    assert dataset.table.numbers[4, 1] == 31
    assert len(dataset.table) == 299


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("a,b,label\n", "has no rows"),
        ("just some words\nand more\n", "has no columns"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("a;b\n1,234;5\n2,500;6\n", "'2,500' could have decimals or thousands.*--decimal"),
        ("a;b\n0.5;1\n0.25;2\n0,5;3\n", "column 'a' holds '0,5'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "'5,6,7' has 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "2 names in its header but 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "opens a quote"),
        ("a,b\n1,2\nb,a\n3,4\n", "another order"),
        ("a,b\n" + "".join(f"1,{n} ms\n" for n in range(40)), "units, such as '0 ms'"),
        ('{"a": 1}\n{"a": \n', "Cannot read"),
        ('[{"a": 1, "b": 2}]', "not one object on each line"),
        (",".join(f"c{n}" for n in range(5000)) + "\n", "5,000 columns; the limit is 4,096"),
        ("a," * 2_000_000, "line longer than the limit"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_is_one_line_with_the_cause(write_file, load_data, content, message):
    with pytest.raises(InputError, match=message) as raised:
        load_data(write_file(content))
    assert "flows.csv" in str(raised.value)
    assert "\n" not in str(raised.value)


def test_corrupt_files_raise_input_error(flows, write_file, load_data):
    truncated = write_file(gzip.compress(to_csv(flows).encode())[:-200], "f.csv.gz")
    for path in (truncated, write_file("text", "f.parquet"), write_file("text", "f.csv.xz")):
        with pytest.raises(InputError, match="Cannot read"):
            load_data(path)


def test_too_many_cells_are_refused(flows, write_file, load_data, monkeypatch):
    monkeypatch.setitem(LIMITS, "cells", (1000, ""))
    for name in ("f.csv", "f.csv.gz"):
        with pytest.raises(InputError, match="the limit is 1,000"):
            load_data(write_file(flows, name))


def test_decimal_option_resolves_an_ambiguous_file(write_file):
    path = write_file("a;b\n1,234;5\n2,500;6\n")
    for decimal, expected in ((",", [1.234, 2.5]), (".", [1234, 2500])):
        (chunk,) = open_file(path, decimal).read_chunks(["a"], [])
        assert to_numbers(chunk.cells["a"], decimal).values.tolist() == expected


@pytest.mark.parametrize("comma_row_count", [3, 150, 297])
def test_mixed_decimal_marks_are_rejected(flows, write_file, load_data, comma_row_count):
    commas = to_csv(flows[:comma_row_count], sep=";", decimal=",")
    points = to_csv(flows[comma_row_count:], sep=";", header=False)
    with pytest.raises(InputError, match="one decimal mark throughout"):
        load_data(write_file(commas + points))


def test_blocks_never_end_inside_a_quoted_cell(write_file):
    content = "".join(f'{n},"two\nlines"\n' for n in range(50))
    read_blocks = list(text.read_blocks(write_file(content), size=7))
    assert "".join(read_blocks) == content
    assert all(block.endswith('"\n') for block in read_blocks)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(".,"))
def test_numbers_round_trip_among_missing_values(numbers, decimal):
    cells = pa.array([*(repr(number).replace(".", decimal) for number in numbers), "-"])
    np.testing.assert_array_equal(to_numbers(cells, decimal).values, [*numbers, np.nan])


def test_total_row_is_not_a_flow(flows, write_file, load_data):
    flows = flows.drop(columns="Label")
    assert (
        load_data(write_file(to_csv(flows) + "Total,1,2,3\n")).fingerprint
        == load_data(flows).fingerprint
    )


def test_cell_within_the_line_limit_is_read(write_file, load_data):
    rows = "".join(f"{n * n},{'y' if n else 'x' * 500_000}\n" for n in range(50))
    assert len(load_data(write_file("a,b\n" + rows)).table) == 50


def test_oversized_compressed_file_is_rejected_before_it_is_parsed(
    write_file, load_data, monkeypatch
):
    monkeypatch.setitem(LIMITS, "cells", (10_000_000, ""))
    monkeypatch.setattr("raysearch.data.ingestion._UNCOUNTED_CELLS", 1000)
    unparsable_end = b"1,2,3,4\n"
    path = write_file(
        gzip.compress(b"a,b\n" + b"1,2\n" * 4_000_000 + unparsable_end * 2_000_000, 1), "f.csv.gz"
    )
    with pytest.raises(InputError, match="the limit is 10,000,000"):
        load_data(path)


def test_directory_skips_runs_and_json_metadata(flows, write_file, load_data):
    write_file("{}", "run/run.json")
    write_file('{"seconds": 1}\n', "run/log.jsonl")
    write_file('{"rows": 300}\n', "info.json")
    assert load_data(write_file(flows).parent).report.files == ("flows.csv",)


def test_tables_in_memory_keep_their_column_names(flows, load_data):
    table = pa.Table.from_pandas(flows)
    views = table.cast(
        pa.schema([f.with_type(pa.string_view()) if f.name == "proto" else f for f in table.schema])
    )
    sources = [
        table,
        views,
        table.to_batches()[0],
        flows.to_dict("list"),
        flows.to_records(index=False),
    ]
    sources += [flows.convert_dtypes(), flows.convert_dtypes(dtype_backend="pyarrow")]
    sources += [flows.astype({"skew": pd.SparseDtype(float)})]
    assert {load_data(source).fingerprint for source in sources} == {load_data(flows).fingerprint}


def test_pandas_column_labels_select_columns(flows, load_data):
    numbered = flows.set_axis(range(5), axis=1)
    assert load_data(numbered, label=4, drop=[0, np.int64(1)]).table.numeric == ("x2", "x3")
    assert load_data(flows, drop=flows.columns[:2]).table.numeric == ("bytes", "skew")
    nested = flows.set_axis(pd.MultiIndex.from_arrays([flows.columns, [*["mean"] * 4, ""]]), axis=1)
    dataset = load_data(nested, drop=[("bytes", "mean")])
    assert (dataset.table.numeric, len(dataset.types)) == (("duration.mean", "skew.mean"), 3)


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_durations_are_seconds_in_any_unit(load_data, unit):
    durations = pd.to_timedelta(np.arange(50) ** 2 / 2, "s").as_unit(unit)
    numbers = load_data(pd.DataFrame({"rtt": durations})).table.numbers
    assert numbers[:, 0].tolist() == durations.total_seconds().tolist()


def test_sparse_matrix_error_names_the_remedy(load_data):
    with pytest.raises(InputError, match=r"\(9, 9\)\. Pass its toarray"):
        load_data(sparse.eye(9).tocsr())
