"""A detector's directory: detector.json and weights.safetensors."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat
from safetensors import SafetensorError

from raysearch.atomic_write import open_atomically, translate_write_errors
from raysearch.data import Schema
from raysearch.data.distributions import TrafficDistribution
from raysearch.detector.calibration import Branch, TailCalibration
from raysearch.detector.ensemble import GroupMetadata, ModelGroup
from raysearch.errors import InputError
from raysearch.options import resolve_path
from raysearch.process_state import use_float32_default

FORMAT = 2


class DetectorMetadata(BaseModel, validate_by_name=True, serialize_by_alias=True, extra="forbid"):
    """detector.json without its `checksum`, which version 0.1.0 did not write.

    Unknown keys are refused, so that damage to the name `checksum` cannot disable the check.
    """

    format: int = FORMAT
    threshold: FiniteFloat
    classes: tuple[str, ...]
    generated: bool
    data: Schema
    groups: list[GroupMetadata] = Field(alias="parts")
    calibrations: dict[Branch, TailCalibration] = {}
    network: GroupMetadata | None = None
    normal_distribution: TrafficDistribution | None = None
    weights_sha256: str = Field(alias="sha256")


@dataclass(frozen=True, eq=False, repr=False)
class DetectorState:
    """The fields of a detector that are saved."""

    groups: Sequence[ModelGroup]
    threshold: float
    normal_scores: NDArray[np.float64]
    """The sorted scores of the normal validation or calibration rows. `max_fpr` uses them."""
    schema: Schema
    classes: tuple[str, ...]
    generated: bool
    calibrations: Mapping[Branch, TailCalibration]
    """One for each branch if there are two. A single branch's score is the detector's."""
    network: ModelGroup | None = None
    """The best configuration's network, unless it is the first network of `groups`."""
    normal_distribution: TrafficDistribution | None = None
    """Of the rows that gave `normal_scores`. Version 0.1.0 did not store it."""

    def save(self, directory: Path) -> None:
        """Write detector.json and weights.safetensors into `directory`."""
        tensors = {
            f"{group_index}.{model_index}.{key}": value.clone(memory_format=torch.contiguous_format)
            for group_index, group in enumerate(filter(None, [*self.groups, self.network]))
            for model_index, model in enumerate(group.models)
            for key, value in model.items()
        }
        weights = safetensors.torch.save({**tensors, "normal": torch.tensor(self.normal_scores)})
        metadata = DetectorMetadata(
            threshold=self.threshold,
            classes=self.classes,
            generated=self.generated,
            data=self.schema,
            groups=[group.metadata for group in self.groups],
            calibrations=dict(self.calibrations),
            network=self.network.metadata if self.network else None,
            normal_distribution=self.normal_distribution,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
        )
        content = metadata.model_dump(mode="json")
        content["checksum"] = _compute_checksum(content)
        with translate_write_errors(directory):
            directory.mkdir(exist_ok=True)
            # Both are written before either is renamed, so a full disk keeps the old detector.
            with open_atomically(directory / "detector.json") as json_file:
                json_file.write(json.dumps(content, separators=(",", ":")).encode())
                json_file.flush()
                with open_atomically(directory / "weights.safetensors") as weights_file:
                    weights_file.write(weights)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Load a saved detector.

        Args:
            path: A run directory, or its `detector` directory, or a copy of that.

        Returns:
            The detector.

        Raises:
            InputError: `path` holds no detector, or its files are damaged.

        Example:
            >>> detector = raysearch.Detector.load("runs/flows")
        """
        path = resolve_path(path)
        directory = path / "detector" if (path / "detector").is_dir() else path
        if not (directory / "detector.json").is_file():
            raise InputError(f"{path} holds no detector. A run writes one when it finishes.")
        with _report_damage(directory / "detector.json"):
            content = json.loads((directory / "detector.json").read_bytes())
            if content["format"] > FORMAT:
                raise InputError(f"{directory} has format {content['format']}: upgrade raysearch.")
            if content.pop("checksum", None) not in (None, _compute_checksum(content)):
                raise ValueError("checksum mismatch")
            metadata = DetectorMetadata(**content)
        with _report_damage(directory / "weights.safetensors"):
            weights = (directory / "weights.safetensors").read_bytes()
            if hashlib.sha256(weights).hexdigest() != metadata.weights_sha256:
                raise ValueError("checksum mismatch")
        with _report_damage(directory / "detector.json"), use_float32_default():
            return cls._from_tensors(metadata, safetensors.torch.load(weights))

    @classmethod
    def _from_tensors(cls, metadata: DetectorMetadata, tensors: dict[str, torch.Tensor]) -> Self:
        normal_scores, schema = tensors.pop("normal").numpy(), metadata.data
        stored = [*metadata.groups, *filter(None, [metadata.network])]
        models: list[list[dict]] = [[{} for _ in group.means] for group in stored]
        for key, tensor in tensors.items():
            group_index, model_index, name = key.split(".", 2)
            models[int(group_index)][int(model_index)][name] = tensor
        groups = list(map(ModelGroup, stored, models, strict=True))
        for group in groups:  # If metadata and weights disagree, fail here and not mid-prediction.
            x = torch.zeros(1, group.metadata.encoding.input_count)
            group.combine_scores(group.scorer.score(x).values)
        names = "threshold", "classes", "generated", "calibrations", "normal_distribution"
        fields = {name: getattr(metadata, name) for name in names}
        network = groups.pop() if metadata.network else None
        return cls(groups, normal_scores=normal_scores, schema=schema, network=network, **fields)


def _compute_checksum(content: dict[str, Any]) -> str:
    """Return the SHA-256 of `content` as JSON with sorted keys, so that layout has no effect."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    """Raise any failure to read or decode `path` as an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError:
        raise InputError(
            f"{path} is damaged or unreadable. Restore it from a copy, or repeat the run's command "
            "with the same --out to export the detector again."
        ) from None
