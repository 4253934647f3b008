import numpy as np
import pandas as pd
import pytest

from raysearch import InputError
from raysearch.data import Encoding, stream_batches
from raysearch.data.streaming import InputFindings

NUMERIC = ["duration", "bytes", "skew"]


@pytest.fixture
def stream(flows, load_data):
    """Return the batches of new rows under the schema of `flows`, and a getter of the warnings."""
    dataset = load_data(flows)
    encoding = Encoding.fit(dataset, dataset.train, "log")

    def stream_rows(rows):
        findings = InputFindings()
        return stream_batches(
            rows, dataset.schema, None, encoding, findings
        ), findings.list_warnings

    return stream_rows


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict.fromkeys(NUMERIC), "no values in 3 of .* 4 columns: 'duration', 'bytes', 'skew'"),
        ({"duration": "12 ms"}, "such as '12 ms', in 'duration'"),
    ],
)
def test_unusable_file_is_rejected_from_100_rows_before_any_batch(flows, stream, changes, message):
    for rows in (flows[:100], pd.concat([flows] * 60)):
        with pytest.raises(InputError, match=message):
            next(stream(rows.assign(**changes))[0])
    batches, list_warnings = stream(flows[:99].assign(**changes))
    assert sum(map(len, batches)) == 99
    assert "'duration'" in list_warnings()[0]


def test_file_that_starts_with_empty_columns_is_scored(flows, stream):
    rows = pd.concat([*[flows.assign(**dict.fromkeys(NUMERIC, np.nan))] * 60, flows])
    batches, list_warnings = stream(rows)
    assert (sum(map(len, batches)), list_warnings()) == (len(rows), [])


def test_each_file_is_checked_on_its_own(flows, write_file, stream):
    paths = [write_file(flows, "a.csv"), write_file(flows.assign(bytes="redacted"), "b.csv")]
    with pytest.raises(InputError, match=r"b\.csv has text"):
        list(stream(paths)[0])


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({}, None),
        ({"duration": None, "bytes": None}, "Empty columns: 'duration', 'bytes'."),
        ({"skew": 1e6}, "outside the training range: 'skew'."),
        ({"proto": 6}, "unseen categories: 'proto'."),
    ],
)
def test_changed_columns_are_scored_and_named(flows, stream, changes, warning):
    batches, list_warnings = stream(flows.assign(**changes))
    assert sum(map(len, batches)) == 300
    assert [message.endswith(warning) for message in list_warnings()] == ([True] if warning else [])


def test_units_in_the_largest_values_only_are_rejected(flows, stream):
    cells = flows["bytes"].astype(str).where(flows["bytes"] < 2_700_000, "2.8 MB")
    with pytest.raises(InputError, match=r"such as '2\.8 MB', in 'bytes'"):
        next(stream(flows.assign(bytes=cells))[0])


def test_text_in_a_minority_of_numeric_cells_is_named(flows, stream):
    cells = flows["bytes"].astype(str).where(flows["bytes"] < 2_700_000, "overflow")
    batches, list_warnings = stream(flows.assign(bytes=cells))
    assert sum(map(len, batches)) == 300
    assert list_warnings()[0].endswith("read as missing values: 'bytes'.")
