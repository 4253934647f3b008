"""summary.json, typed. An alias is the stored key; docs/run-directory.md describes the keys."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from raysearch.errors import InputError
from raysearch.formatting import METRIC_NAMES

type Metrics = dict[str, int | float | None]

CHANCE_LIMITS = {"auc": 0.55, "mcc": 0.05}
"""A detector is at chance level unless one of these metrics has its interval above the limit."""
MAX_FPR_RATIO = 1.5
"""A test FPR above this multiple of `max_fpr` is flagged even if the excess is not significant."""


class SummaryModel(BaseModel, validate_by_name=True):
    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which omits optional fields that have their default."""
        return self.model_dump(by_alias=True, exclude_defaults=True)

    @classmethod
    def read(cls, directory: Path) -> Self:
        try:
            return cls.model_validate(read_summary(directory))
        except ValidationError:
            raise InputError(f"{directory / 'summary.json'} is damaged.") from None


class SeedStats(SummaryModel):
    """A metric's mean and standard deviation over seeds. One seed gives no `std`."""

    mean: float
    std: float | None

    @classmethod
    def from_values(cls, values: Sequence[float], **fields: Any) -> Self:
        return cls(mean=fmean(values), std=stdev(values) if len(values) > 1 else None, **fields)


class ConfigStats(SeedStats):
    """A configuration, and its objective over seeds."""

    config: dict[str, Any]
    seed_count: int = Field(alias="seeds")


class SeedSummary(SummaryModel):
    count: int
    validation: dict[str, SeedStats] = {}
    synthetic_validation: dict[str, SeedStats] = Field({}, alias="stand_in")
    """Replaces `validation` when the data has no attack rows."""
    test: dict[str, SeedStats]


class MemberResult(SummaryModel):
    """A member of the exported ensemble, and what it adds to the validation objective."""

    branch: str
    description: str
    gain: float


class BestResult(SummaryModel):
    config: dict[str, Any]
    description: str = Field(alias="detector")
    threshold: float
    validation: Metrics
    test: Metrics
    seeds: SeedSummary
    notes: dict[str, Any] = {}
    members: list[MemberResult] = []
    network_gains: dict[str, float] = {}
    """By branch: its validation objective, minus that of the best ensemble without networks."""


class FamilyResult(SummaryModel):
    """One model family's best configuration, with its `objective` on that family's validation."""

    objective: str
    varied_parameters: list[str] = Field(alias="varied")
    best: ConfigStats
    runners_up: list[ConfigStats]
    notes: dict[str, Any] = {}


class MulticlassResult(SummaryModel):
    accuracy: float
    mcc: float
    by_class: dict[str, Metrics]
    classes: list[str]
    confusion: list[list[int]]


class DetectionRate(SummaryModel):
    """The detection rate over all test rows of some attack `types`, the most frequent first."""

    tpr: float
    interval: tuple[float, float]
    rows: int
    types: list[str]


class TestResult(SummaryModel):
    """The detector's results on one test set."""

    metrics: Metrics = Field(alias="figures")
    intervals: dict[str, list[float]]
    seeds: dict[str, SeedStats]
    operating_points: list[dict[str, Any]] = Field(alias="trade")
    tpr_by_class: dict[str, dict[str, int | float]]
    tpr_by_type: dict[str, dict[str, int | float]]
    multiclass: MulticlassResult | None = None
    known: DetectionRate | None = None
    unseen: DetectionRate | None = None
    """For the types that no training or validation row has."""

    @property
    def is_at_chance(self) -> bool:
        return "auc" in self.intervals and all(
            self.intervals[name][0] <= limit for name, limit in CHANCE_LIMITS.items()
        )

    def exceeds_fpr(self, max_fpr: float) -> bool:
        """Return whether the FPR is significantly or materially above `max_fpr`."""
        fpr = self.metrics["fpr"] or 0
        return fpr > MAX_FPR_RATIO * max_fpr or self.intervals.get("fpr", [0])[0] > max_fpr


class LatentChoice(SummaryModel):
    """The best latent size, and the sizes that are statistically tied with it."""

    size: int
    ties: list[int]
    smallest: int
    is_significant: bool = Field(alias="matters")
    is_converged: bool = Field(alias="settled")
    expected_regret: float = Field(math.inf, alias="at_stake")
    """Unknown in some of the stored scans, which have no such key."""


class StructureResult(LatentChoice):
    structure: dict[str, Any]
    curve: dict[str, list]


class LatentResult(LatentChoice):
    structures: list[StructureResult]
    dimension_estimates: dict[str, int] = Field(alias="instant_estimates")
    trial_count: int = Field(alias="trainings")
    full_scan: dict[str, int]

    @property
    def saved_trial_count(self) -> int:
        return max(self.full_scan["trainings"] - self.trial_count, 0)


class Difference(SummaryModel):
    """The detector's metric minus a baseline's, on the same test rows."""

    estimate: float
    interval: tuple[float, float]

    @property
    def relation(self) -> str:
        low, high = self.interval
        return "ahead of" if low > 0 else "behind" if high < 0 else "tied with"


class BaselineResult(SummaryModel):
    scaling: str
    validation: Metrics
    test: Metrics
    differences: dict[str, Difference] = {}
    known: DetectionRate | None = None
    unseen: DetectionRate | None = None


class BestBaseline(SummaryModel):
    name: str
    wins: bool


class WorkerCost(SummaryModel):
    node: str
    device: str
    precision: str
    epochs: int


class Cost(SummaryModel):
    epochs: int
    seconds: float
    trials: int
    states: dict[str, int]
    workers: list[WorkerCost]


class DataSummary(SummaryModel):
    name: str
    generated: bool
    labelled: bool


class Summary(SummaryModel):
    """The fields that a run and a comparison share."""

    command_name: str = Field(alias="verb")
    directory: str = Field(alias="run")
    model: str
    data: DataSummary
    objective: str

    @property
    def metric_name(self) -> str:
        split = "validation" if self.data.labelled else "stand-in"
        return f"{split} {METRIC_NAMES[self.objective]}"


class RunSummary(Summary):
    weighting: str
    max_fpr: float | None
    folds: int | None
    varied_parameters: list[str] = Field(alias="varied")
    best: BestResult
    tests: dict[str, TestResult]
    runners_up: list[ConfigStats]
    latent: LatentResult | None = None
    baselines: dict[str, BaselineResult] = {}
    best_baseline: BestBaseline | None = None
    other_families: dict[str, FamilyResult] = {}
    outlier_rows: int = 0
    """The unlabelled rows that were left out of training, because they may be attacks."""
    warnings: list[str] = []
    """The stored result of `find_warnings`."""
    cost: Cost

    def find_warnings(self) -> list[str]:
        tests = self.tests.values()
        flags = {
            "chance_level": self.first_test.is_at_chance,
            "fpr_exceeded": self.max_fpr and any(t.exceeds_fpr(self.max_fpr) for t in tests),
        }
        return [code for code, is_set in flags.items() if is_set]

    @property
    def binary_objective(self) -> str:
        """The attack-versus-normal metric that corresponds to `objective`."""
        return self.objective.removeprefix("class_")

    @property
    def leading_latent(self) -> LatentResult | None:
        """`latent`, if the size is what the run was asked for."""
        is_requested = self.command_name == "latent" or (
            self.latent and len(self.latent.structures) == 1
        )
        return self.latent if is_requested else None

    @property
    def first_test(self) -> TestResult:
        return next(iter(self.tests.values()))

    @property
    def families(self) -> dict[str, FamilyResult]:
        """The result of each family that has one, starting with that of `model`."""
        seeds = self.best.seeds
        stats = (seeds.validation or seeds.synthetic_validation)[self.objective]
        best = ConfigStats(**dict(stats), config=self.best.config, seed_count=seeds.count)
        first = FamilyResult(
            objective=self.objective,
            varied_parameters=self.varied_parameters,
            best=best,
            runners_up=self.runners_up,
            notes=self.best.notes,
        )
        return {self.model: first, **self.other_families}


class ScanStats(SummaryModel):
    """For several scans, the means over them."""

    count: int = 1
    data_set_count: int = Field(1, alias="data_sets")
    configurations: int
    seeds: int
    epochs_per_trial: int
    epochs: int
    seed_std: float = Field(alias="seed_spread")
    random_pick_regret: float

    @property
    def unit_name(self) -> str:
        """What the means and intervals are taken over."""
        return f"{self.data_set_count} data sets" if self.data_set_count > 1 else "the replays"


class StrategyResult(SummaryModel):
    """The mean over the replays of one strategy at one budget."""

    strategy: str
    budget: int | float
    repeats: int
    epochs: float
    regret: float
    interval: tuple[float, float]
    difference: float | None = None
    """The regret minus that of the first strategy, on the same replays."""
    difference_interval: tuple[float, float] | None = None
    worst: float | None = None
    """The highest mean regret on one scan."""
    test_mcc: float | None = None

    @property
    def half_width(self) -> float:
        return self.interval[1] - self.regret


class ComparisonSummary(Summary):
    """The fields of a comparison's summary that the terminal and the report read."""

    scan: ScanStats
    strategies: list[StrategyResult]
    command: str


def read_summary(directory: Path) -> dict[str, Any]:
    """Return summary.json as it is stored."""
    try:
        return json.loads((directory / "summary.json").read_bytes())
    except OSError, ValueError:
        raise InputError(
            f"{directory / 'summary.json'} is missing or damaged. "
            "If this is a run directory, repeat its command with the same --out."
        ) from None


def is_comparison(directory: Path) -> bool:
    """Return whether `directory` holds the summary that `compare` writes."""
    with suppress(InputError, AttributeError):
        return read_summary(directory).get("verb") == "compare"
    return False
