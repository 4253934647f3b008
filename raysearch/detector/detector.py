"""The detector: encoding, models and threshold, applied to rows."""

from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from raysearch.data import DataOptions, Dataset, Table, stream_batches
from raysearch.data.distributions import TrafficDistribution
from raysearch.data.streaming import InputFindings
from raysearch.detector.calibration import Branch
from raysearch.detector.ensemble import ModelGroup, compute_branch_scores
from raysearch.detector.explanation import CAUSE_COUNT, Explainer
from raysearch.detector.network import Network
from raysearch.detector.prediction import Predictions
from raysearch.detector.serialization import DetectorState
from raysearch.detector.stream import PredictionStream
from raysearch.engine.device import use_fastest_fp32_matmul
from raysearch.errors import InputError, warn
from raysearch.process_state import use_float32_default

if TYPE_CHECKING:
    import pandas as pd

_CELL_CHUNK_SIZE = 1 << 22


class Detector(DetectorState):
    """A trained detector. A row is an attack when its score is above `threshold`.

    Get one from `Detector.load` or `Result.detector`.

    Attributes:
        threshold: The score above which a row raises an alert.
        columns: The names of the input columns that it reads.

    Example:
        >>> detector = raysearch.Detector.load("runs/flows")
        >>> alerts = detector.predict("new-flows.csv").query("attack == 1")
    """

    def __repr__(self) -> str:
        return f"<Detector of {len(self.columns)} columns, threshold {self.threshold:.4g}>"

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached scorers, which cannot be pickled."""
        copy = self.copy_with_own_buffers()
        return {field.name: getattr(copy, field.name) for field in fields(copy)}

    @property
    def columns(self) -> list[str]:
        return [feature.name for feature in self.schema.features]

    def predict(
        self, data: Any, *, max_fpr: float | None = None, alerts_only: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Score rows.

        Args:
            data: A path, a list of paths, a table (pandas, Arrow, Polars) or an array.
                Columns match by name.
            max_fpr: Set the threshold for this false positive rate on the validation rows.
            alerts_only: Return only the rows that raise an alert.
            **options: The data options of `raysearch.predict`, such as `label` and `decimal`.

        Returns:
            One row per input row: `score`, `attack`, `cause_1` to `cause_3`, from a classifier
            `class` and `p_<class>`, and with two branches `branch`. Then follow the input's
            identifier, address, port and time columns, and each cause's `observed_<n>` and
            `expected_<n>` value. A DataFrame's index is kept.
            `attrs` holds the counts, the warnings, and the metrics if `data` has labels.

        Example:
            >>> detector.predict("new-flows.csv", max_fpr=0.01)["attack"].mean()
        """
        detector, parsed = self.with_max_fpr(max_fpr), DataOptions.from_keywords(options)
        return PredictionStream(detector, data, parsed, alerts_only).to_frame()

    def to_torch(self) -> torch.nn.Sequential:
        """Return a copy of the best configuration's network, made of plain `torch.nn` layers.

        Returns:
            A module that takes the rows of `encode`. Its part `encoder` gives the latent vectors.
            Then `decoder` gives the reconstruction, or `classifier` the logits of `classes`.

        Example:
            >>> network, x = detector.to_torch(), torch.from_numpy(detector.encode("flows.csv"))
            >>> errors = (network(x) - x).square().mean(1)
        """
        return Network.from_group(self._get_network_group()).build_module()

    def encode(self, data: Any, **options: Any) -> NDArray[np.float32]:
        """Return the inputs (rows, inputs) of the network of `to_torch`.

        Args:
            data: As for `predict`.
            **options: The data options of `raysearch.predict`.

        Example:
            >>> detector.encode("flows.csv").shape
        """
        return np.concatenate([*self._iter_network_inputs(data, options)])

    def embed(self, data: Any, **options: Any) -> NDArray[np.float32]:
        """Return the latent vectors (rows, latent size) from the network of `to_torch`.

        Args:
            data: As for `predict`.
            **options: The data options of `raysearch.predict`.

        Example:
            >>> sklearn.cluster.KMeans(5).fit(detector.embed("flows.csv"))
        """
        network = Network.from_group(self._get_network_group())
        inputs = map(torch.from_numpy, self._iter_network_inputs(data, options))
        return torch.cat([network.forward(x, network.encoder_depth) for x in inputs]).numpy()

    def _get_network_group(self) -> ModelGroup:
        return self.network or next(group for group in self.groups if group.metadata.is_network)

    def _iter_network_inputs(self, data: Any, options: dict[str, Any]) -> Iterator[NDArray]:
        encoding, findings = self._get_network_group().metadata.encoding, InputFindings()
        parsed = DataOptions.from_keywords(options)
        for batch in stream_batches(data, self.schema, parsed, encoding, findings):
            yield encoding.encode(batch.table)
        for message in findings.list_warnings():
            warn(message)

    def with_references(self, network: ModelGroup, dataset: Dataset) -> Self:
        """Return a copy that stores `network`, and the normal validation rows' distribution."""
        rows = dataset.validation[dataset.row_type[dataset.validation] == 0]
        normal = TrafficDistribution.fit(self.schema.features, dataset.table, rows)
        first = next((group for group in self.groups if group.metadata.is_network), None)
        is_stored = first and first.models[0]["weights"].equal(network.models[0]["weights"])
        return replace(self, network=None if is_stored else network, normal_distribution=normal)

    def with_max_fpr(self, max_fpr: float | None) -> Self:
        """Return a copy with the lowest threshold whose validation FPR is at most `max_fpr`."""
        if max_fpr is None:
            return self
        row_count = len(self.normal_scores)
        if not 1 / row_count <= max_fpr < 1:
            raise InputError(
                f"max_fpr is {max_fpr:g}, but it must be below 1 and at least {1 / row_count:.2g}, "
                f"the lowest rate that {row_count:,} normal validation rows can show."
            )
        index = -1 - int(max_fpr * row_count + 1e-9)
        return replace(self, threshold=float(self.normal_scores[index]))

    def copy_with_own_buffers(self) -> Self:
        network = replace(self.network) if self.network else None
        return replace(self, groups=[replace(group) for group in self.groups], network=network)

    @torch.no_grad()
    def warm_up(self) -> None:
        """Explain a row now, so that the first alert waits for no import or compilation."""
        with use_float32_default():
            for _, explainer in self._explainers.values():
                explainer.explain_rows(explainer.typical_inputs)

    @cached_property
    def _explainers(self) -> dict[Branch, tuple[ModelGroup, Explainer]]:
        """Each branch's first group explains its alerts."""
        groups = {group.metadata.branch: group for group in reversed(self.groups)}
        arguments = self.schema.features, self.normal_distribution
        return {branch: (group, Explainer(group, *arguments)) for branch, group in groups.items()}

    @torch.no_grad()
    def score_table(self, table: Table, rows: NDArray, with_causes: bool = False) -> Predictions:
        """Score the rows of `table` at the indices `rows`."""
        chunks = np.array_split(rows, len(rows) * self.schema.input_count // _CELL_CHUNK_SIZE or 1)
        with use_float32_default(), use_fastest_fp32_matmul():
            results = [self._score_chunk(table, chunk, with_causes) for chunk in chunks]
        return Predictions.concatenate(results)

    def _score_chunk(self, table: Table, rows: NDArray, with_causes: bool) -> Predictions:
        distinct = {group.encoding_key: group.metadata.encoding for group in self.groups}
        encoded = {key: torch.from_numpy(e.encode(table, rows)) for key, e in distinct.items()}
        inputs = {group: encoded[group.encoding_key] for group in self.groups}
        outputs = {group: group.scorer.score(x) for group, x in inputs.items()}
        branches = compute_branch_scores({g: output.values for g, output in outputs.items()})
        for branch, calibration in self.calibrations.items():
            branches[branch] = calibration(branches[branch])
        score = np.max([*branches.values()], 0)
        is_alert = score > self.threshold
        is_known = branches.get("classifier", np.full(len(rows), -np.inf)) > self.threshold
        logits = [output.logits for output in outputs.values() if output.logits is not None]
        probabilities = torch.cat(logits).softmax(1).mean(0).numpy() if logits else None
        if not with_causes:
            return Predictions(score, is_alert, is_known, probabilities, None, None)
        causes, expected = (np.full((len(rows), CAUSE_COUNT), fill) for fill in (-1, np.nan))
        for branch, (group, explainer) in self._explainers.items():
            if (mask := is_known if branch == "classifier" else is_alert & ~is_known).any():
                x = torch.from_numpy(inputs[group].numpy().compress(mask, 0))
                causes[mask], expected[mask] = explainer.explain_rows(x)
        return Predictions(score, is_alert, is_known, probabilities, causes, expected)
