import numpy as np

from raysearch.data.table import subsample_by_type


def test_training_sample_keeps_rare_types_whole():
    types = np.repeat([0, 2, 3, 5], [900, 400, 30, 1])
    rows = np.arange(len(types))
    sample = subsample_by_type(rows, types, 231)
    assert np.bincount(types[np.unique(sample)]).tolist() == [100, 0, 100, 30, 0, 1]
    assert subsample_by_type(rows, types, len(rows)).tolist() == rows.tolist()
