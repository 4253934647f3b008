"""The options of every command. A field is both an API keyword and a command-line option."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from raysearch.errors import InputError, did_you_mean, format_validation_error
from raysearch.families import FAMILIES

Objective = Literal["mcc", "auc", "tpr", "class_mcc"]
OutputFormat = Literal["csv", "tsv", "jsonl", "parquet"]
Precision = Literal["auto", "fp32", "bf16"]
Pruner = Literal["asha", "median", "none"]
Sampler = Literal["tpe", "gp", "random"]

PYTHON_ONLY_OPTIONS = ("callbacks",)

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SEED_FIELD = Field(
    0, ge=0, lt=2**32, description="The seed of the split and of every random choice."
)


def resolve_path(path: str | os.PathLike) -> Path:
    """Expand ~ and make `path` absolute, so that no chdir or colon changes its meaning."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises for '~name')


UserPath = Annotated[Path, AfterValidator(resolve_path)]


def format_column_label(label: object) -> str:
    """Return the name of a pandas column label. The levels of a MultiIndex are joined by dots."""
    return ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def from_keywords(cls, options: dict[str, Any]) -> Self:
        """Validate keyword arguments, where None selects the default. Raise `InputError`."""
        for name in sorted(options.keys() - cls.model_fields):
            raise InputError(f"There is no option {name!r}. {did_you_mean(name, cls.model_fields)}")
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from None

    @classmethod
    def describe_fields(cls) -> dict[str, str | None]:
        """Return each option's help text, with the data options last."""
        names = sorted(cls.model_fields, key=lambda name: name in InspectOptions.model_fields)
        return {name: cls.model_fields[name].description for name in names}


REPEATABLE_OPTIONS = "drop", "keep", "normal", "ignore_label", "rename", "holdout"


class DataOptions(Options):
    """The options that say how to read and split the data."""

    data_dir: UserPath | None = Field(
        None, description="Where the known data sets are. Default: RAYSEARCH_DATA, else the cache."
    )
    label: str | None = Field(None, description="The label column. Default: detected.")
    normal: tuple[str, ...] = Field(
        (), description="A label of normal traffic; * matches any text. Repeatable."
    )
    ignore_label: tuple[str, ...] = Field(
        (), description="Drop the rows with this label; * matches any text. Repeatable."
    )
    rename: tuple[str, ...] = Field((), description="Rename a column: OLD=NEW. Repeatable.")
    test: Any = Field(None, description="Test data with the same columns. Default: a split.")
    holdout: tuple[str, ...] = Field(
        (), description="An attack type or class that only the test set gets. Repeatable."
    )
    drop: tuple[str, ...] = Field((), description="Columns to exclude.")
    keep: tuple[str, ...] = Field((), description="Columns to use that would be excluded.")
    time_column: str | None = Field(
        None, description="Split by this column: train on the earliest rows, test on the latest."
    )
    time_format: str | None = Field(None, description="Such as '%d/%m/%Y %H:%M'.")
    group_column: str | None = Field(
        None, description="Keep rows with the same value in this column in the same split."
    )
    device: str | None = Field(None, description="The N-BaIoT device, by name or number.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal separator.")

    @field_validator("label", "time_column", "group_column", "device", mode="before")
    @classmethod
    def _to_string(cls, value: object) -> object:
        return None if value is None else format_column_label(value)

    @field_validator(*REPEATABLE_OPTIONS, mode="before", check_fields=False)
    @classmethod
    def _to_tuple(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return tuple("=".join(map(format_column_label, item)) for item in value.items())
        if isinstance(value, str) or not isinstance(value, Iterable):
            return () if value is None else (str(value),)
        return tuple(map(format_column_label, value))

    @field_validator("rename")
    @classmethod
    def _check_renames(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"(?s).+=.+", item) for item in value):
            raise ValueError("each must be like OLD=NEW")
        return value


class InspectOptions(DataOptions):
    seed: int = _SEED_FIELD


class RunOptions(InspectOptions):
    model: str | None = Field(
        None, description=f"{' or '.join(FAMILIES)}, or auto for both. Default: auto for search."
    )
    space: Any = Field(None, description="A bundled space, a YAML file, or a run's directory.")
    depth: list[int] | None = Field(
        None, description="An autoencoder's hidden layer count; overrides the space. Repeatable."
    )
    width: list[int] | None = Field(
        None, description="An autoencoder's first layer width; overrides the space. Repeatable."
    )
    objective: Objective | None = Field(
        None, description="Validation metric to maximise: mcc (default), auc, tpr or class_mcc."
    )
    max_fpr: float | None = Field(
        None, gt=0, le=1, description="Maximum validation false positive rate. Default: 0.05."
    )
    epochs: int | None = Field(None, ge=1, description="Epochs per trial. Default: the space's.")
    seeds: int | None = Field(
        None, ge=1, description="Seeds per finalist or scanned configuration. Default: the space's."
    )
    folds: int | None = Field(
        None, ge=2, description="Cross-validate with this many folds, then refit on all rows."
    )
    time: float | None = Field(None, gt=0, description="Time limit, such as 90s, 10m or 1h30m.")
    concurrency: int | None = Field(
        None, ge=1, le=200_000, description="Trials in flight. Default: by resources and budget."
    )
    cpus: int | None = Field(None, ge=1, description="CPU cores to use. Default: all.")
    gpus_per_trial: float | None = Field(
        None, ge=0, le=1, description="Fraction of a GPU per pack; 0 uses none. Default: 1."
    )
    address: str | None = Field(None, description="A running Ray cluster's address, or 'auto'.")
    precision: Precision = Field(
        "auto", description="Training precision: fp32, bf16, or auto (bf16 where supported)."
    )
    out: UserPath | None = Field(
        None, description="The run directory; an existing one resumes. Default: a new one in runs/."
    )
    callbacks: tuple[Any, ...] = Field(
        (), description="Ray Tune callbacks and loggers, which see each trial's metrics by epoch."
    )
    quiet: bool = Field(False, description="Do not show progress.")

    @field_validator("depth", "width", mode="before")
    @classmethod
    def _to_list(cls, value: object) -> object:
        return [value] if isinstance(value, int) else value

    @field_validator("time", mode="before")
    @classmethod
    def _parse_duration(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        term_pattern = r"(\d+(?:\.\d+)?) ?([smhd]|$) ?"
        if not re.fullmatch(f"({term_pattern})+", value.lower()):
            raise ValueError("it must be like 90s, 10m or 1h30m")
        terms = re.findall(term_pattern, value.lower())
        return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)


class SearchOptions(RunOptions):
    trials: int | None = Field(
        None, ge=1, le=200_000, description="Trials to sample. Default: the space's, or by --time."
    )
    sampler: Any = Field(
        "gp", description="gp (default), tpe or random; in Python, also an Optuna sampler."
    )
    pruner: Any = Field(
        "asha", description="asha (default), median or none; in Python, also an Optuna pruner."
    )

    @field_validator("sampler", "pruner")
    @classmethod
    def _check_name_or_object(cls, value: object, info: ValidationInfo) -> object:
        noun = str(info.field_name)
        names = get_args(Sampler if noun == "sampler" else Pruner)
        # By name, because scoring imports this module and must not import Optuna.
        base_names = {base.__name__ for base in type(value).__mro__}
        if (
            value not in names
            if isinstance(value, str)
            else f"Base{noun.title()}" not in base_names
        ):
            raise ValueError(f"it must be {', '.join(names)} or an Optuna {noun} object")
        return value


class LatentOptions(RunOptions):
    trials: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Maximum trials per structure. Default: 8 in all, and 4 per further one.",
    )


class CompareOptions(Options):
    repeats: int = Field(
        100, ge=2, description="Replays of each strategy and budget; slow samplers get fewer."
    )
    seed: int = _SEED_FIELD
    out: UserPath | None = Field(None, description="The output directory. Default: new, in runs/.")


class ReportOptions(Options):
    figures: UserPath | None = Field(
        None, description="A directory to save SVG and PNG figures in."
    )
    tables: UserPath | None = Field(
        None, description="A directory to save CSV and LaTeX tables in."
    )
    out: UserPath | None = Field(
        None, description="An .html file. Default: report.html in the run, or ./runs.html."
    )

    @field_validator("out")
    @classmethod
    def _check_html_suffix(cls, value: Path) -> Path:
        if value.suffix != ".html":
            raise ValueError("it must end in .html")
        return value


class ScoringOptions(DataOptions):
    holdout: ClassVar = ()  # type: ignore[misc]  # Scoring splits nothing, so this is no option.
    time_column: str | None = Field(
        None, description="The time column, for alerts per day. Default: detected."
    )


class PredictOptions(ScoringOptions):
    max_fpr: float | None = Field(
        None, description="Set the threshold for this false positive rate on validation rows."
    )
    out: UserPath | None = Field(
        None, description="A .csv, .csv.gz, .jsonl or .parquet file. Default: standard output."
    )
    format: OutputFormat | None = Field(
        None,
        description="csv, tsv, jsonl or parquet. Default: by the extension of --out, else csv.",
    )
    alerts_only: bool = Field(False, description="Give only the rows that raise an alert.")


class CalibrateOptions(ScoringOptions):
    max_fpr: float | None = Field(
        None, gt=0, lt=1, description="The false positive rate to allow on this traffic."
    )
    alerts_per_day: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="The false alerts a day to allow on it."
    )
    out: UserPath = Field(description="The directory for the calibrated detector.")

    @model_validator(mode="after")
    def _check_one_rate(self) -> Self:
        if (self.max_fpr is None) == (self.alerts_per_day is None):
            raise ValueError("Pass either --max-fpr or --alerts-per-day")
        return self


class ExportOptions(Options):
    out: UserPath = Field(description="The .onnx file to write.")

    @field_validator("out")
    @classmethod
    def _check_onnx_suffix(cls, value: Path) -> Path:
        if value.suffix.lower() != ".onnx":
            raise ValueError("it must end in .onnx")
        return value
