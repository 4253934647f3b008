import numpy as np
import pandas as pd
import pytest
from scipy import stats

from raysearch.data import Encoding, stream_batches

Z_SCALINGS = ["standard", "log-standard", "quantile"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"size": rng.gamma(4, 10, 3000), "offset": rng.uniform(-5, 5, 3000)}
    return pd.DataFrame(columns | {"proto": rng.choice(["tcp", "udp"], 3000, p=[0.8, 0.2])})


@pytest.fixture
def encode(load_data):
    def encode_rows(fitted, new, scaling):
        dataset = load_data(fitted)
        encoding = Encoding.fit(dataset, np.arange(len(fitted)), scaling)
        encoding = Encoding.model_validate_json(encoding.model_dump_json())
        (batch,) = stream_batches(new, dataset.schema)
        return pd.DataFrame(encoding.encode(batch.table), columns=encoding.input_columns)

    return encode_rows


@pytest.mark.parametrize(
    ("scaling", "transform"),
    [
        ("standard", stats.zscore),
        ("log-standard", lambda x: stats.zscore(np.sign(x) * np.log1p(np.abs(x)))),
        ("quantile", lambda x: stats.norm.ppf((stats.rankdata(x) - 0.5) / len(x))),
    ],
)
def test_z_scores_match_scipy_within_the_tails(table, encode, scaling, transform):
    encoded = encode(table, table, scaling)
    for name in ("size", "offset"):
        is_central = table[name].between(*table[name].quantile([0.01, 0.99]))
        expected = np.asarray(transform(table[name]))
        np.testing.assert_allclose(encoded[name][is_central], expected[is_central], atol=0.06)


@pytest.mark.parametrize("scaling", Z_SCALINGS)
def test_one_huge_cell_does_not_change_other_rows(table, encode, scaling):
    damaged = table.assign(size=table["size"].mask(table.index == 7, 1e18))
    difference = encode(damaged, table, scaling) - encode(table, table, scaling)
    assert difference["size"].abs().quantile(0.99) < 0.05


@pytest.mark.parametrize("scaling", Z_SCALINGS)
def test_values_beyond_the_fitted_range_keep_their_order(table, encode, scaling):
    new = table[:5].assign(size=[table["size"].max(), 1e3, 1e6, 1e30, np.inf])
    z = encode(table, new, scaling)["size"]
    assert (z.diff()[1:] > 0).all()
    assert z.max() < 100


@pytest.mark.parametrize("scaling", Z_SCALINGS)
def test_missing_value_is_extreme_unless_training_has_some(table, encode, scaling):
    fitted = table.assign(size=table["size"].mask(table.index % 2 == 0))
    encoded = encode(fitted, table[:2].assign(size=[np.nan, 40], offset=[np.nan, 0]), scaling)
    assert encoded["offset"][0] == -10
    # The second input of the column is its indicator, divided by its standard deviation.
    np.testing.assert_allclose(encoded["size"], [[0, 2], [0, 0]], atol=0.3)


def test_categories_are_standardised_and_unseen_ones_are_extreme(table, encode):
    encoded = encode(table, table[:3].assign(proto=["tcp", "udp", "gre"]), "standard")["proto"]
    scale = 1 / (table["proto"] == "tcp").std()
    np.testing.assert_allclose(encoded, np.diag([scale, scale, 10]), rtol=1e-3)
