"""run.json: the definition of a run, which decides whether a later call may resume it."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import psutil
from pydantic import BaseModel, Field

from raysearch.data import DataReport
from raysearch.data.migration import recover_roles
from raysearch.data.schema import ColumnRoles
from raysearch.errors import InputError
from raysearch.options import DataOptions
from raysearch.storage.summary import DataSummary
from raysearch.tuning.space import Space

FORMAT = 2
LIBRARIES = ("raysearch", "torch", "ray", "optuna", "numba", "numpy", "scikit-learn")

_ROLE_OPTIONS = {"label", "normal", "ignore_label", "rename", "drop", "keep"}
_ROLE_OPTIONS |= {"time_column", "group_column"}

Command = Literal["search", "scan", "latent"]


class DataMetadata(DataSummary, serialize_by_alias=True):
    fingerprint: str
    report: DataReport = Field(alias="reading")
    roles: ColumnRoles | None = None  # 0.1.0 did not store them


def _get_hardware() -> dict[str, Any]:
    memory_gb = round(psutil.virtual_memory().total / 2**30)
    return {"platform": platform.platform(), "cores": psutil.cpu_count(), "memory_gb": memory_gb}


def _get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


class RunMetadata(BaseModel, validate_by_name=True, serialize_by_alias=True):
    format: int = FORMAT
    command_name: Command = Field(alias="verb")
    command: str
    settings: dict[str, Any]
    space: dict[str, Any]
    """The first family's space."""
    other_spaces: list[dict[str, Any]] = []
    data: DataMetadata
    precision: str
    """The requested precision. The log has what each worker resolved `auto` to."""
    versions: dict[str, str] = Field(default_factory=_get_versions)
    """The versions of the call that created the run."""
    later_versions: list[dict[str, str]] = []
    """The versions of later calls, each time that they changed."""
    hardware: dict[str, Any] = Field(default_factory=_get_hardware)

    @property
    def spaces(self) -> dict[str, dict[str, Any]]:
        """Model -> its space, the autoencoder's first."""
        return {space["model"]: space for space in (self.space, *self.other_spaces)}

    @property
    def validation_prefix(self) -> str:
        """The prefix of validation columns. It differs for metrics on synthetic anomalies."""
        return "val_" if self.data.labelled else "stand_in_"

    def get_roles(self, options: DataOptions) -> ColumnRoles | None:
        """Return the stored column roles, unless `options` ask for others than the run did."""
        stored = DataOptions.from_keywords({n: self.settings.get(n) for n in _ROLE_OPTIONS})
        if stored.model_dump(include=_ROLE_OPTIONS) != options.model_dump(include=_ROLE_OPTIONS):
            return None
        return self.data.roles or recover_roles(self.data.report, stored)

    def resume_from(self, stored: RunMetadata, directory: Path) -> Self:
        """Return this call's metadata with the versions that `stored` recorded.

        Raise `InputError` if `stored`, which is in `directory`, is a different run.
        """
        new, old = self._get_identity(), stored._get_identity()
        if self.spaces.keys() != stored.spaces.keys():
            new, old = ({"model": " with ".join(run.spaces)} for run in (self, stored))
        if changes := "; ".join(
            f"{name} was {old.get(name, 'unset')} and is now {new.get(name, 'unset')}"
            for name in new | old
            if new.get(name) != old.get(name)
        ):
            raise InputError(f"{directory} holds a different run: {changes}. Choose another --out.")
        history = [stored.versions, *stored.later_versions]
        history += [self.versions] * (self.versions != history[-1])
        return self.model_copy(update={"versions": history[0], "later_versions": history[1:]})

    def _get_identity(self) -> dict[str, Any]:
        """Return the values that a resume must not change. Budgets and resources may change."""
        identity: dict[str, Any] = {"the command": self.command_name}
        identity |= {name: self.settings.get(name) for name in ("seed", "sampler", "pruner")}
        holdout = sorted({name.casefold() for name in self.settings.get("holdout", ())})
        identity["holdout"] = ", ".join(holdout) or "unset"
        identity["the data's fingerprint"] = self.data.fingerprint
        for model, space in self.spaces.items():
            # `Space` supplies the defaults of the keys that an earlier version did not store.
            keys = Space(**space).model_dump(mode="json", exclude={"seeds", "trials", "parameters"})
            prefix = "" if space is self.space else f"{model}'s "
            identity |= {prefix + k: v for k, v in (keys | space["parameters"]).items()}
        return identity


def read_metadata(directory: Path) -> RunMetadata:
    try:
        content = json.loads((directory / "run.json").read_bytes())
        if content["format"] <= FORMAT:
            return RunMetadata(**content)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{directory} is not a run directory: it has no run.json.") from None
    except ValueError, LookupError, TypeError:
        raise InputError(f"{directory / 'run.json'} is damaged.") from None
    raise InputError(f"{directory} has format {content['format']}, which needs a newer raysearch.")
