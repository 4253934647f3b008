"""The parameters of an ICVAE-DNN, and the layer sizes of its three networks."""

import re
from collections.abc import Hashable
from importlib.util import find_spec
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from raysearch.engine.stacked_mlp import LayerSizes, count_parameters
from raysearch.errors import InputError
from raysearch.models.base import Config, MemoryEstimate

Oversampler = Literal["icvae", "random", "smote", "adasyn", "none"]

MAX_WIDTH, MAX_DEPTH = 8192, 12
TYPICAL_CLASS_COUNT = 5
"""For memory estimates, which are made without the labels."""


class IcvaeDnnConfig(Config):
    family_name: ClassVar = "icvae-dnn"

    latent: PositiveInt = 10
    batch_size: PositiveInt = 256
    hidden: str = "80-40-20"
    oversampler: Oversampler = "icvae"
    initialisation: Literal["encoder", "random"] = "encoder"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-4
    frozen_epochs: NonNegativeInt = 1
    icvae_epochs: Annotated[int, Field(ge=1, le=10_000)] = 10
    icvae_learning_rate: PositiveFloat = 3e-3
    kl_weight: NonNegativeFloat = 1.0
    k: PositiveFloat = 1.0

    @field_validator("hidden", mode="before")
    @classmethod
    def _parse_hidden(cls, hidden: object) -> str:
        # A bare number is refused: in a space, [80, 40, 20] would be three networks of one layer.
        if isinstance(hidden, list | tuple):
            hidden = "-".join(map(str, hidden))
        if not isinstance(hidden, str) or not re.fullmatch(r"[1-9]\d*(-[1-9]\d*)*", hidden, re.A):
            raise ValueError("it must be widths like 80-40-20, or for one layer '80' in quotes")
        widths = [int(width) for width in hidden.split("-")]
        if max(widths) > MAX_WIDTH or len(widths) > MAX_DEPTH:
            raise ValueError(f"the limits are {MAX_DEPTH} layers and {MAX_WIDTH} units a layer")
        return hidden

    @property
    def widths(self) -> LayerSizes:
        return tuple(map(int, self.hidden.split("-")))

    @property
    def needs_icvae(self) -> bool:
        return self.oversampler == "icvae" or self.initialisation == "encoder"

    @property
    def icvae_key(self) -> Hashable:
        """Members of a pack with equal keys and seeds have the same ICVAE."""
        return self.hidden, self.latent, self.icvae_learning_rate, self.kl_weight

    @property
    def latent_limit(self) -> int:
        return self.widths[-1]

    @property
    def pack_key(self) -> tuple[Hashable, ...]:
        return *super().pack_key, len(self.widths), self.icvae_epochs

    def get_encoder_sizes(self, input_count: int) -> LayerSizes:
        """The outputs alternate between mean and log-variance, so that padding comes last."""
        return input_count, *self.widths, 2 * self.latent

    def get_decoder_sizes(self, input_count: int, class_count: int) -> LayerSizes:
        """The first layer takes the one-hot class, then the latent units."""
        return class_count + self.latent, *self.widths[::-1], input_count

    def get_dnn_sizes(self, input_count: int, class_count: int) -> LayerSizes:
        return input_count, *self.widths, self.latent, class_count

    def estimate_memory(self, input_count: int, train_row_count: int) -> MemoryEstimate:
        """Count an ICVAE step, the larger phase, and twice the training rows as generated."""
        sizes = self.get_encoder_sizes(input_count) + self.get_decoder_sizes(
            input_count, TYPICAL_CLASS_COUNT
        )
        parameter_count = count_parameters(sizes)
        step_bytes = 32 * parameter_count + 6 * sum(sizes) * self.batch_size
        return MemoryEstimate(
            parameter_count, step_bytes, 2 * train_row_count * (4 * input_count + 24)
        )

    def for_single_step(self) -> Self:
        # Screening could accept different rows on two devices, which would change the batch.
        return self.model_copy(update={"icvae_epochs": 1, "oversampler": "none", "weight_decay": 0})

    def check_installed(self) -> None:
        if self.oversampler in ("smote", "adasyn") and not find_spec("imblearn"):
            raise InputError(
                f"oversampler {self.oversampler} needs imbalanced-learn. "
                "Install it with: pip install imbalanced-learn"
            )
