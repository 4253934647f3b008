import numpy as np
import pandas as pd
import pytest

from raysearch.data import DataOptions, Encoding, Schema, stream_batches
from raysearch.errors import InputError


@pytest.fixture
def stream_all():
    """New rows as a saved detector of `dataset` sees them: (matrix, labels or None)."""

    def run(source, dataset, **options):
        schema = Schema.model_validate_json(dataset.schema.model_dump_json())
        encoding = Encoding.fit(dataset, dataset.train, "minmax")
        batches = list(stream_batches(source, schema, DataOptions(**options)))
        matrix = np.concatenate([encoding.encode(batch.table) for batch in batches])
        if batches[0].labels is None:
            return matrix, None
        return matrix, np.concatenate([batch.labels for batch in batches]).tolist()

    return run


def test_columns_match_by_name_in_any_order(flows, write_file, load_data, encode_all, stream_all):
    dataset = load_data(flows)
    other = flows.iloc[::-1, ::-1].rename(columns=str.upper).assign(extra="x")
    other["LABEL"] = other["LABEL"].str.lower()
    for source in (other, write_file(other, sep=";", decimal=",")):
        matrix, labels = stream_all(source, dataset)
        np.testing.assert_array_equal(matrix[::-1], encode_all(dataset))
        assert labels[::-1] == flows["Label"].replace("BENIGN", "normal").tolist()


def test_long_file_streams_in_order_in_several_batches(
    flows, write_file, load_data, encode_all, stream_all
):
    header, _, rows = flows.to_csv(index=False).partition("\n")
    path, dataset = write_file(f"{header}\n{rows * 1000}"), load_data(flows)
    assert len(list(stream_batches(path, dataset.schema))) > 1
    np.testing.assert_array_equal(
        stream_all(path, dataset)[0], np.tile(encode_all(dataset), (1000, 1))
    )


def test_no_data_row_is_dropped(flows, write_file, load_data, stream_all):
    header = "proto,duration,bytes,skew,Label\n"
    rows = f"gre,NaN,Infinity,1e300,Worm\n\n{header},,,,\ntcp,what,-,,BENIGN\ntcp,1"
    matrix, labels = stream_all(write_file(header + rows), load_data(flows))
    assert labels == ["Worm", "", "normal", ""]
    assert np.isfinite(matrix).all()


def test_rows_without_names_are_the_features_in_order(
    flows, write_file, load_data, encode_all, stream_all
):
    features = flows.drop(columns=["proto", "Label"])
    dataset = load_data(features.assign(label=flows["Label"]))
    for source in (features.to_numpy(), write_file(features, header=False)):
        matrix, labels = stream_all(source, dataset)
        np.testing.assert_array_equal(matrix, encode_all(dataset))
        assert labels is None
    assert stream_all((features.to_numpy()[:2], [0, 1]), dataset)[1] == ["normal", "attack"]
    with pytest.raises(InputError, match=r"2 columns and no names .* reads 3"):
        stream_all(np.zeros((5, 2)), dataset)


def test_options_name_another_label_column(flows, load_data, stream_all):
    new = flows[:2].drop(columns="Label").assign(truth=["ok", "Worm"])
    assert stream_all(new, load_data(flows), label="truth", normal="ok")[1] == ["normal", "Worm"]


def test_file_names_are_labels_only_if_seen_in_training(flows, write_file, load_data, stream_all):
    flows = flows.drop(columns="Label")
    dataset = load_data(
        [write_file(flows[:150], "benign.csv"), write_file(flows[150:], "flood.csv")]
    )
    assert stream_all(write_file(flows[:1], "new/flood.csv"), dataset)[1] == ["flood"]
    assert stream_all(write_file(flows[:1], "tuesday.csv"), dataset)[1] is None


def test_missing_feature_and_empty_input_are_named(flows, write_file, load_data, stream_all):
    with pytest.raises(InputError, match=r"no column 'bytes'. Did you mean 'byte'"):
        stream_all(write_file(flows.rename(columns={"bytes": "byte"})), load_data(flows))
    for empty in (flows[:0], write_file(flows[:0])):
        with pytest.raises(InputError, match="has no rows"):
            stream_all(empty, load_data(flows))


def test_dataframe_of_mixed_objects_is_read_cell_by_cell(flows, load_data, stream_all):
    dataset = load_data(flows)
    mixed = flows[:3].assign(bytes=pd.Series([5, "0x5", None], dtype=object))
    expected = flows[:3].assign(bytes=[5, 5, np.nan])
    np.testing.assert_array_equal(stream_all(mixed, dataset)[0], stream_all(expected, dataset)[0])


@pytest.mark.parametrize("name", ["nsl-kdd-20", "nsl-kdd-song"])
def test_headerless_kdd_file_streams_as_it_loads(data_dir, load_data, encode_all, stream_all, name):
    dataset = load_data(name, data_dir=data_dir)
    rows = dataset.tests["KDDTest+"]
    matrix, labels = stream_all(data_dir / "nsl-kdd/KDDTest+.txt.gz", dataset)
    np.testing.assert_array_equal(matrix, encode_all(dataset)[rows])
    assert labels == np.array(dataset.types)[dataset.row_type[rows]].tolist()
