"""The members of a detector: groups of models that share a configuration and an encoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeFloat

from raysearch.data import Encoding
from raysearch.detector.calibration import Branch
from raysearch.models import get_family
from raysearch.models.base import Scorer, Tensors
from raysearch.models.boosted_trees import BoostedTreeScorer
from raysearch.models.gaussian import GaussianScorer
from raysearch.models.neighbours import NeighbourScorer

GAUSSIAN, NEIGHBOURS, BOOSTED_TREES = "gaussian", "neighbours", "boosted-trees"
"""The values of `GroupMetadata.model` besides the network families."""
MIN_LOG_INPUT = 1e-30


class GroupMetadata(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """One entry of `parts` in detector.json. `means` and `stds` standardise each model's score."""

    model: str
    config: dict[str, Any]
    encoding: Encoding
    use_log: bool = Field(False, alias="log")
    """Standardise the score's logarithm, so that one model's outliers do not dominate the mean."""
    means: list[FiniteFloat] = Field(alias="centres")
    stds: list[FiniteFloat] = Field(alias="spreads")
    weight: NonNegativeFloat = 1
    """In its branch's mean. A classifier with a weight of 0 only names the classes."""

    @property
    def is_network(self) -> bool:
        return self.model not in (GAUSSIAN, NEIGHBOURS, BOOSTED_TREES)

    @property
    def branch(self) -> Branch:
        if self.is_network:
            return "classifier" if get_family(self.model).SUPERVISED else "anomaly"
        return "classifier" if self.model == BOOSTED_TREES else "anomaly"


@dataclass(frozen=True, eq=False)
class ModelGroup:
    metadata: GroupMetadata
    models: Sequence[Tensors]

    @classmethod
    def from_model(cls, name: str, config: dict, encoding: Encoding, model: Tensors) -> Self:
        """Return a group of one model, whose scores are not yet standardised."""
        fields = {"model": name, "config": config, "encoding": encoding}
        return cls(GroupMetadata(**fields, means=[0], stds=[1]), [model])

    @cached_property
    def scorer(self) -> Scorer:
        name, input_count = self.metadata.model, self.metadata.encoding.input_count
        if name == BOOSTED_TREES:
            return BoostedTreeScorer(self.models, input_count)
        if not self.metadata.is_network:
            return (GaussianScorer if name == GAUSSIAN else NeighbourScorer)(self.models)
        family = get_family(name)
        configs = [family.CONFIG(**self.metadata.config)] * len(self.models)
        return family.create_scorer(configs, self.models, input_count)

    @cached_property
    def first_scorer(self) -> Scorer:
        """The first model alone. Attributions come from it."""
        return replace(self, models=self.models[:1]).scorer

    @cached_property
    def encoding_key(self) -> str:
        """Equal for groups that can share their encoded rows."""
        return self.metadata.encoding.model_dump_json()

    def with_metadata(self, **fields: Any) -> Self:
        return replace(self, metadata=self.metadata.model_copy(update=fields))

    def fit_scale(self, normal_scores: torch.Tensor, use_log: bool) -> Self:
        """Return a copy that standardises by the raw scores (models, rows) of normal rows."""
        std, mean = torch.std_mean(_transform_scores(normal_scores, use_log), 1, correction=0)
        stds = torch.where(std > 0, std, 1).tolist()
        return self.with_metadata(use_log=use_log, means=mean.tolist(), stds=stds)

    def combine_scores(self, scores: torch.Tensor) -> NDArray[np.float64]:
        """Standardise raw scores and average them: (models, rows) -> (rows,)."""
        means, stds = np.array([self.metadata.means, self.metadata.stds])[:, :, None]
        return ((_transform_scores(scores, self.metadata.use_log).numpy() - means) / stds).mean(0)


def compute_branch_scores(raw_scores: Mapping[ModelGroup, torch.Tensor]) -> dict[Branch, NDArray]:
    """Return each branch's weighted mean (rows,) of its groups' raw scores (models, rows)."""
    branches: dict[Branch, list[ModelGroup]] = {}
    for group in raw_scores:
        branches.setdefault(group.metadata.branch, []).append(group)
    return {
        branch: np.average(
            [group.combine_scores(raw_scores[group]) for group in groups],
            axis=0,
            weights=[group.metadata.weight for group in groups],
        )
        for branch, groups in branches.items()
    }


def _transform_scores(scores: torch.Tensor, use_log: bool) -> torch.Tensor:
    return scores.double().clamp(min=MIN_LOG_INPUT).log() if use_log else scores.double()
