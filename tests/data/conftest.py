import numpy as np
import pandas as pd
import pytest

from raysearch.data import DataOptions, Encoding, load_dataset


@pytest.fixture
def flows():
    """A small, clean flow table."""
    rng = np.random.default_rng(0)
    rows = 300
    return pd.DataFrame(
        {
            "proto": rng.choice(["tcp", "udp", "icmp"], rows),
            "duration": rng.lognormal(3, 3, rows).round(2),
            "bytes": rng.integers(0, 3_000_000, rows),
            "skew": rng.normal(0, 9, rows).round(1),
            "Label": rng.choice(["BENIGN", "DoS", "Port Scan"], rows, p=[0.6, 0.25, 0.15]),
        }
    )


@pytest.fixture
def write_file(tmp_path):
    """Write a DataFrame, text or bytes to a file, and return its path."""

    def write(content, name="flows.csv", **to_csv):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_csv(path, **{"index": False, **to_csv})
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def load_data():
    """`load_dataset`, with options as keywords."""
    return lambda source, seed=0, **options: load_dataset(source, DataOptions(**options), seed)


@pytest.fixture(scope="session")
def encode_all():
    """Encode every row of a data set, with the scaling of its training rows."""
    return lambda dataset: Encoding.fit(dataset, dataset.train, "minmax").encode(dataset.table)


@pytest.fixture(scope="session")
def get_columns():
    """Return a data set's column reports by name."""
    return lambda dataset: {column.name: column for column in dataset.report.columns}


@pytest.fixture(scope="session")
def get_row_types():
    """Return the name of each row's type in a data set."""
    return lambda dataset: np.array(dataset.types)[dataset.row_type].tolist()
