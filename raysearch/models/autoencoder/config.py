"""The parameters of an autoencoder, and its layer sizes."""

from collections.abc import Hashable
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from raysearch.engine.stacked_mlp import LayerSizes, count_parameters
from raysearch.models.autoencoder.scores import SCORES, ScoreName
from raysearch.models.base import Config, MemoryEstimate


class AutoencoderConfig(Config):
    family_name: ClassVar = "ae"
    shared_parameters: ClassVar = ("score",)

    depth: Annotated[int, Field(ge=3, le=25)] = 5
    width: Annotated[int, Field(ge=2, le=8192)] = 64
    activation: Literal["relu", "leaky_relu"] = "leaky_relu"
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-5
    noise: NonNegativeFloat = 0.0
    score: tuple[ScoreName, ...] = ("mse",)

    @field_validator("depth")
    @classmethod
    def _check_odd(cls, depth: int) -> int:
        if depth % 2 == 0:
            raise ValueError("it must be odd: the latent layer, and as many layers on each side")
        return depth

    @property
    def encoder_widths(self) -> LayerSizes:
        return tuple(self.width >> layer for layer in range(self.depth // 2))

    @property
    def latent_limit(self) -> int:
        return self.encoder_widths[-1]

    @property
    def pack_key(self) -> tuple[Hashable, ...]:
        return *super().pack_key, self.depth, self.activation, self.score

    def for_single_step(self) -> Self:
        return self.model_copy(update={"weight_decay": 0})

    def get_layer_sizes(self, input_count: int) -> LayerSizes:
        encoder = input_count, *self.encoder_widths
        return *encoder, self.latent, *encoder[::-1]

    def estimate_memory(self, input_count: int, train_row_count: int) -> MemoryEstimate:
        count = count_parameters(sizes := self.get_layer_sizes(input_count))
        fit_bytes = max(SCORES[name].bytes_per_input_pair for name in self.score) * input_count**2
        return MemoryEstimate(count, 32 * count + 6 * sum(sizes) * self.batch_size, fit_bytes)
