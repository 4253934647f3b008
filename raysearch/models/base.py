"""The interfaces through which a model family trains and scores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from raysearch.data.preprocessing import BOUNDED_SCALINGS, Scaling

if TYPE_CHECKING:  # Reading a run directory needs `Config`, but should not import torch.
    from torch import Tensor

    from raysearch.engine.adam import Adam
    from raysearch.engine.device import Hardware
    from raysearch.engine.stacked_mlp import StackedMLP

Tensors = Mapping[str, "Tensor"]


class Config(BaseModel, ABC):
    """One point of a search space. A family's fields are its parameters, with their defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    family_name: ClassVar[str]
    """The family's key in `FAMILIES`."""
    shared_parameters: ClassVar[tuple[str, ...]] = ()
    """Parameters whose choices share one training, so that a trial evaluates all of them."""

    latent: PositiveInt = 8
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 512
    scaling: Scaling = "minmax"
    decay_fraction: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The learning rate falls linearly towards 0 over this final fraction of the epochs."""
    checkpoint: Literal["best", "last"] = "best"
    """The model that a trial keeps and is judged by: that of its highest AUC, or its latest."""

    @property
    def has_sigmoid_output(self) -> bool:
        """Whether a decoder ends in a sigmoid, as inputs in [0, 1] allow. If not, it is linear."""
        return self.scaling in BOUNDED_SCALINGS

    @property
    @abstractmethod
    def latent_limit(self) -> int:
        """The width of the layer next to the latent layer. `latent` must be less than it."""

    @property
    def pack_key(self) -> tuple[Hashable, ...]:
        """The values that must be equal for configurations to train in one pack."""
        return self.batch_size, self.scaling, self.decay_fraction, self.checkpoint

    @abstractmethod
    def estimate_memory(self, input_count: int, train_row_count: int) -> MemoryEstimate: ...

    def check_installed(self) -> None:
        """Raise `InputError` if training needs a library that is not installed."""
        return

    @abstractmethod
    def for_single_step(self) -> Self:
        """Return a copy whose first epoch is comparable between devices, without weight decay."""

    def with_choice(self, choice: Mapping[str, Any]) -> Self:
        """Return a copy with each of `shared_parameters` narrowed to its value in `choice`."""
        return self.model_copy(update={name: (choice[name],) for name in self.shared_parameters})


def select_scoring_hardware(config: Config, device: str) -> Hardware:
    """Loading numba takes half a second, so use its kernels only if the encoding loads it too."""
    from raysearch.engine.device import Hardware

    return Hardware(device, compile_kernels=config.scaling not in BOUNDED_SCALINGS)


@dataclass(frozen=True)
class MemoryEstimate:
    """The size of one member."""

    parameter_count: int
    step_bytes: int
    """Memory that every training step accesses."""
    other_bytes: int = 0


@dataclass(frozen=True)
class Member[C: Config]:
    """One trial in a pack."""

    config: C
    seed_key: tuple[int, int]
    """The run's seed and the trial's seed, from which all its random streams derive."""
    state: Tensors = field(default_factory=dict)
    """The training state from the member's previous pack, or empty for a new trial."""
    total_epochs: int = 0
    """The length of the learning rate schedule, or 0 for none. A pack's members share it."""

    def compute_rate_factor(self, epoch: int) -> float:
        """Return the factor of the learning rate in `epoch`: the schedule at the epoch's middle."""
        decay_epochs = self.config.decay_fraction * self.total_epochs
        return min((self.total_epochs - epoch + 0.5) / decay_epochs, 1) if decay_epochs else 1


@dataclass(frozen=True)
class EncodedSplit:
    """Encoded rows with their classes. Class 0 is normal."""

    x: NDArray[np.float32]  # (rows, inputs)
    classes: NDArray[np.int64]  # (rows,)
    weight: NDArray[np.float64] | None = None  # (rows,); None weights all rows equally

    @cached_property
    def bounds(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each input's minimum and maximum."""
        return self.x.min(0), self.x.max(0)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The data that a pack has access to."""

    train: EncodedSplit
    validation: EncodedSplit
    class_names: tuple[str, ...]
    epoch_rows: int | None = None
    """The maximum number of training rows in an epoch."""


@dataclass(frozen=True)
class Scores:
    """Anomaly scores or log-odds. Higher is more like an attack."""

    values: Tensor  # (members, rows), fp32
    choice: Mapping[str, str] = field(default_factory=dict)
    """The values of `Config.shared_parameters` that gave these scores."""
    logits: Tensor | None = None  # (members, classes, rows), from a classifier


class Pack(Protocol):
    """Members that have trained for the same number of epochs, and continue together."""

    network: StackedMLP
    optimizer: Adam

    def train_epoch(self, epoch: int) -> None:
        """Train all members for one epoch. Epochs count from 1."""

    def score(self, x: Tensor) -> list[Scores]:
        """Score `x` (rows, inputs), once for each choice of `Config.shared_parameters`."""

    def get_models(self) -> Tensors:
        """Return what `Family.create_scorer` needs to repeat `score`, each (members, ...)."""

    def get_extra_state(self, member: int) -> Tensors:
        """Return the host tensors that the member needs to resume, besides the optimizer's."""

    def get_notes(self, member: int) -> Mapping[str, Any]:
        """Return JSON-serializable diagnostics of the member's training."""


class Scorer(Protocol):
    """Trained models that score new rows."""

    def score(self, x: Tensor) -> Scores:
        """Score `x` (rows, inputs). A row's score does not depend on the other rows."""

    def compute_attribution(self, x: Tensor) -> Tensor:
        """(rows, inputs) -> (rows, inputs): each input's contribution to the score."""


class Family(Protocol):
    """The attributes of a model family's package."""

    CONFIG: type[Config]
    SUPERVISED: bool
    """Whether it trains on attack rows too. Its scores are then log-odds."""

    def create_pack(
        self, members: Sequence[Member], data: TrainingData, hardware: Hardware
    ) -> Pack: ...

    def create_scorer(
        self,
        configs: Sequence[Any],
        models: Sequence[Tensors],
        input_count: int,
        device: str = "cpu",
    ) -> Scorer:
        """`configs` has one entry per model. They share a pack key, with one choice each."""
