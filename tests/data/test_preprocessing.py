from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler

from raysearch.data import Encoding, stream_batches
from raysearch.data.preprocessing import Scaling


def encode_new(dataset, new_rows, scaling="minmax"):
    (batch,) = stream_batches(new_rows, dataset.schema)
    return Encoding.fit(dataset, dataset.train, scaling).encode(batch.table)


@pytest.mark.parametrize("scaling", ["minmax", "log"])
def test_encoding_matches_scikit_learn_fitted_on_the_same_rows(flows, load_data, scaling):
    dataset = load_data(flows)
    rows = dataset.train[dataset.row_type[dataset.train] == 0][:20]
    numbers = flows[["duration", "bytes", "skew"]].to_numpy()
    if scaling == "log":
        numbers = np.sign(numbers) * np.log1p(np.abs(numbers))
    scaled = MinMaxScaler().fit(numbers[rows]).transform(numbers)

    encoding = Encoding.fit(dataset, rows, scaling)
    matrix = Encoding.model_validate_json(encoding.model_dump_json()).encode(dataset.table)
    np.testing.assert_allclose(matrix, np.c_[scaled, pd.get_dummies(flows["proto"])], 1e-5, 1e-5)
    np.testing.assert_array_equal(encoding.encode(dataset.table, rows[::-1]), matrix[rows[::-1]])
    assert matrix.max() > 1
    assert matrix.dtype == np.float32
    assert matrix.flags.c_contiguous
    assert encoding.input_columns == ["duration", "bytes", "skew", "proto", "proto", "proto"]


def test_constant_column_encodes_other_values_as_non_zero(flows, load_data):
    dataset = load_data(flows.assign(skew=5))
    assert encode_new(dataset, flows[:2].assign(skew=[5, 8]))[:, 2].tolist() == [0, 3]


def test_missing_is_the_median_and_infinity_is_extreme_unless_seen_in_training(flows, load_data):
    flows.loc[::10, "duration"] = np.inf
    dataset = load_data(flows)
    new = encode_new(dataset, flows[:2].assign(duration=np.inf, skew=[-np.inf, np.nan]))
    skew = flows["skew"][dataset.train]
    assert new[:, 0].tolist() == [1, 1]
    assert new[:, 2] == pytest.approx([-1e4, (skew.median() - skew.min()) / np.ptp(skew)])


def test_unseen_category_encodes_as_zeros(flows, load_data):
    assert encode_new(load_data(flows), flows[:1].assign(proto="gre"))[0, 3:].tolist() == [0, 0, 0]


def test_thousands_of_categories_are_pooled(flows, load_data, encode_all):
    flows = pd.concat([flows] * 20, ignore_index=True)
    flows["app"] = [f"app {n // 3}" if n % 2 else "web" for n in range(len(flows))]
    one_hot = encode_all(load_data(flows))[:, 6:]
    assert one_hot.shape[1] == 100
    assert (one_hot.sum(axis=1) == 1).all()
    assert not one_hot[::2, -1].any()


@pytest.mark.filterwarnings("error")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(), min_size=12, max_size=12), st.sampled_from(get_args(Scaling)))
def test_any_numbers_encode_within_bounds(load_data, values, scaling):
    dataset = load_data(pd.DataFrame({"a": values, "b": np.arange(12.0) ** 2}))
    encoding = Encoding.fit(dataset, dataset.train[:4], scaling)
    restored = Encoding.model_validate_json(encoding.model_dump_json())
    assert (np.abs(restored.encode(dataset.table)) <= 1e4).all()
