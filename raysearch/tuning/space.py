"""Search spaces: the parameters to vary, and how each trial is trained and evaluated."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from raysearch.errors import InputError
from raysearch.models import get_family
from raysearch.models.base import Config, Family
from raysearch.options import Objective

MAX_TRIALS = 200_000
"""The limit for one run, and therefore also for the configurations of a grid."""
AUTO_PARAMETERS = ("batch_size", "width", "latent")
EMPTY_SPACE_MESSAGE = (
    "The space allows no configuration: each is excluded, or its latent size is not below the "
    "width of the layer next to it."
)


class Range(BaseModel):
    """An inclusive range. It is sampled on a log scale unless `low` is 0 or `log` is false."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low: int | float
    high: int | float
    log: bool = True

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        return self

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int)

    @property
    def is_log_scale(self) -> bool:
        return self.log and self.low > 0

    @property
    def ignores_explicit_log(self) -> bool:
        return "log" in self.model_fields_set and self.log and not self.is_log_scale


class Space(BaseModel):
    """Each parameter is a range or a list of choices. A fixed parameter has one choice."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: str = "ae"
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 100
    seeds: Annotated[int, Field(ge=1, le=1000)] = 5
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 32
    objective: Objective = "mcc"
    weighting: Literal["types", "rows"] = "types"
    threshold: Literal["best", "sensitive", "z-grid", "zero"] = "best"
    max_fpr: Annotated[float, Field(gt=0, le=1)] | None = 0.05
    grace: Annotated[float, Field(ge=0.001, le=1)] = 0.33
    validate_every: PositiveInt = 1
    epoch_rows: PositiveInt | None = None
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    drop_outliers: bool = False
    blend: bool = True
    ensemble_size: Annotated[int, Field(ge=1, le=16)] | None = None
    parameters: dict[str, Range | list[Any]] = {}
    exclude: list[dict[str, list[Any]]] = []
    initial: list[dict[str, Any]] = []
    """Values that a search tries first. A parameter that an entry omits is sampled."""

    @property
    def family(self) -> Family:
        return get_family(self.model)

    @property
    def trials_per_config(self) -> int:
        """The number of trials in a configuration's mean: each seed on each fold."""
        return self.seeds * (self.folds or 1)

    @property
    def varied_parameters(self) -> dict[str, Range | list[Any]]:
        return {
            name: values
            for name, values in self.parameters.items()
            if (values.low < values.high if isinstance(values, Range) else len(values) > 1)
        }

    @property
    def trial_parameters(self) -> list[str]:
        """The varied parameters in which trials differ. List-valued choices share one trial."""
        varied = self.varied_parameters.items()
        return [n for n, v in varied if isinstance(v, Range) or not isinstance(v[0], list | tuple)]

    def get_values(self, name: str) -> Sequence[Any]:
        """Return every value of the parameter `name`, a list of choices or an integer range."""
        values = self.parameters.get(name, [self.family.CONFIG.model_fields[name].default])
        if not isinstance(values, Range):
            return values
        if values.is_integer:
            return range(int(values.low), int(values.high) + 1)
        if values.low == values.high:
            return [values.low]
        raise InputError(
            f"{name} is a range of real numbers, which a grid cannot cover. "
            f"List its values instead, as in {name}: [{values.low:g}, {values.high:g}]"
        )

    def build_config(self, varied: Mapping[str, Any]) -> Config:
        """Return the configuration with the `varied` values and the space's fixed values."""
        fixed = {name: self.get_values(name)[0] for name in self.parameters if name not in varied}
        return self.family.CONFIG(**fixed, **varied)

    def is_allowed(self, config: Config) -> bool:
        return config.latent < config.latent_limit and not any(
            all(getattr(config, name) in values for name, values in exclusion.items())
            for exclusion in self.exclude
        )

    def iter_grid(self) -> Iterator[Config]:
        """Iterate over every allowed configuration. Raise `InputError` if there is none."""
        axes = {name: self.get_values(name) for name in self.varied_parameters}
        if (size := math.prod(map(len, axes.values()))) > MAX_TRIALS:
            raise InputError(f"The grid has {size:,} points, and the limit is {MAX_TRIALS:,}.")
        points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
        if not (configs := list(filter(self.is_allowed, map(self.build_config, points)))):
            raise InputError(EMPTY_SPACE_MESSAGE)
        return iter(configs)

    def resolve_auto_values(self, train_row_count: int, input_count: int) -> Self:
        """Replace `auto` in each of `AUTO_PARAMETERS` with the values that suit the data."""
        values = {
            # An epoch has at least 24 steps.
            "batch_size": [min(max(2 ** int(math.log2(max(train_row_count / 24, 1))), 32), 512)],
            "width": [min(max(2 ** math.ceil(math.log2(input_count / 3)), 64), 512)],
            "latent": list_latent_sizes(max(input_count - 1, 2)),
        }
        resolved = {name: values[name] for name, v in self.parameters.items() if v == ["auto"]}
        return self.model_copy(update={"parameters": self.parameters | resolved})


def list_latent_sizes(max_size: int) -> list[int]:
    """Return 1, 2, 3, 5, 7, 10, 15, 22, ... and `max_size`: two sizes per doubling.

    They include each power of two minus one, the largest size that such a width allows.
    """
    sizes = (round(2 ** (step / 2)) - 1 for step in count(2))
    return [*takewhile(lambda size: size < max_size, sizes), max_size]
