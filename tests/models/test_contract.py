"""What every model family must satisfy."""

import numpy as np
import pytest
import torch

from raysearch.engine.device import Hardware
from raysearch.families import FAMILIES
from raysearch.models import get_family
from raysearch.models.base import EncodedSplit, Member, TrainingData
from raysearch.models.trainer import EpochRange, train_pack
from raysearch.models.validation import EvaluationConfig

COMMON = {"latent": (2, 3), "batch_size": (32, 16), "scaling": ("minmax", "log")}
COMMON |= {"learning_rate": (1e-3, 1e-2), "weight_decay": (0, 0.1), "decay_fraction": (0, 0.5)}
COMMON["checkpoint"] = ("best", "last")
VALUE_PAIRS = {
    "ae": COMMON
    | {
        "depth": (3, 5),
        "width": (8, 12),
        "activation": ("relu", "leaky_relu"),
        "noise": (0, 0.3),
        "score": (("mse",), ("whitened",)),
    },
    "icvae-dnn": COMMON
    | {
        "hidden": ("8", "12"),
        "oversampler": ("icvae", "random"),
        "initialisation": ("encoder", "random"),
        "frozen_epochs": (1, 0),
        "icvae_epochs": (2, 1),
        "icvae_learning_rate": (1e-2, 1e-3),
        "kl_weight": (1, 0.1),
        "k": (100, 1e-3),
    },
}
FIELDS = [(name, field) for name in FAMILIES for field in get_family(name).CONFIG.model_fields]


@pytest.mark.parametrize(("name", "field"), FIELDS)
def test_every_parameter_is_in_pack_key_or_applies_per_member(name, field):
    family, pairs = get_family(name), VALUE_PAIRS[name]
    values = {key: first for key, (first, _) in pairs.items()}
    members = [Member(family.CONFIG(**values | {field: value}), (0, 0)) for value in pairs[field]]
    x = np.random.default_rng(0).random((80, 6), np.float32)
    split = EncodedSplit(x, np.repeat([0, 1], [60, 20]))
    arguments = TrainingData(split, split, ("normal", "attack")), EpochRange(0, 2)

    def train_members(pack):
        hardware = Hardware(compile_kernels=False)
        results = train_pack(family, pack, *arguments, EvaluationConfig(), hardware)
        return [(dict(result.state), result.best["threshold"]) for result in results]

    can_share_pack = members[0].config.pack_key == members[1].config.pack_key
    if can_share_pack:
        expected = [train_members([member])[0] for member in members]
        torch.testing.assert_close(train_members(members), expected, atol=1e-4, rtol=1e-3)
    else:
        shared = {"batch_size", "scaling", "decay_fraction", "depth", "activation", "score"}
        shared.add("checkpoint")
        assert field in {*shared, "icvae_epochs"}
