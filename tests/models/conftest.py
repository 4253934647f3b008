import numpy as np
import pytest

from raysearch.models.base import EncodedSplit, TrainingData


@pytest.fixture(scope="session")
def flow_data():
    """17 inputs, 3 classes, and 300 training rows, so that batches of 64 have two shapes."""
    rng = np.random.default_rng(0)
    mixing = rng.random((3, 17))

    def generate_split(normal_count, attack_count):
        x = rng.random((normal_count + attack_count, 3)) @ mixing / 3
        x[normal_count:] = rng.random((attack_count, 17))
        x[:, 2] = 0
        classes = np.r_[np.zeros(normal_count, int), 1 + np.arange(attack_count) % 2]
        return EncodedSplit(x.astype(np.float32), classes)

    splits = generate_split(240, 60), generate_split(4000, 1000)
    return TrainingData(*splits, ("normal", "flood", "scan"))
