"""The rows that a pack's DNNs train on: the original rows, and each member's additional rows."""

from collections.abc import Sequence

import numpy as np
import torch

from raysearch.engine.batching import as_tensor
from raysearch.engine.device import Hardware
from raysearch.models.base import Member, Tensors
from raysearch.models.icvae_dnn.class_balance import Indices, TrainingRows
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig
from raysearch.models.icvae_dnn.generation import RowGenerator
from raysearch.models.icvae_dnn.rng import Stream

GENERATOR_KEYS = ("decoder", "attempts", "counter_based")
"""The tensors that a member's state holds instead of its generated rows."""


class OversampledData:
    """All rows are in one matrix `x`, in training precision. `get_indices` index into it.

    After the original rows, each member that creates rows has a block of `target_counts` rows.
    """

    def __init__(
        self,
        members: Sequence[Member[IcvaeDnnConfig]],
        generator_states: Sequence[Tensors],
        rows: TrainingRows,
        hardware: Hardware,
    ) -> None:
        """`generator_states` has the `GENERATOR_KEYS` of each member that uses its ICVAE."""
        self._members, self._rows = members, rows
        self._block_classes = np.repeat(np.arange(rows.class_count), rows.target_counts)
        block_count = sum(m.config.oversampler not in ("none", "random") for m in members)
        block_classes = as_tensor(self._block_classes, hardware.device)
        self.classes = torch.cat([rows.classes, block_classes.repeat(block_count)])
        self.x = rows.x.new_empty(len(self.classes), rows.input_count, dtype=hardware.dtype)
        self.x[: len(rows.x)], self._row_count = rows.x, len(rows.x)

        self._added: dict[int, list[Indices]] = {}
        batched = [m for m, state in enumerate(generator_states) if "counter_based" in state]
        single = [
            [m]
            for m, state in enumerate(generator_states)
            if "attempts" in state and m not in batched
        ]
        for group in hardware.group_members(batched) + single:
            self._generate_rows(group, [generator_states[m] for m in group], hardware)
        self._added |= {
            m: self._resample_rows(members[m])
            for m, s in enumerate(generator_states)
            if "attempts" not in s
        }

    def get_indices(self, member: int) -> Indices:
        """Return the member's rows. New rows repeat to fill the deficit, less those that failed."""
        rows, added = self._rows, self._added[member]
        repeated = [
            np.resize(new, min(deficit * len(new) // target, deficit))
            for new, deficit, target in zip(added, rows.deficits, rows.target_counts, strict=True)
            if target
        ]
        return np.concatenate([np.arange(len(rows.x)), *repeated])

    def count_rows(self, member: int) -> dict[str, dict[str, int]]:
        """Return each class's original and generated row counts, and its shortfall."""
        rows, oversamples = self._rows, self._members[member].config.oversampler != "none"
        return {
            rows.class_names[label]: {
                "original": int(rows.counts[label]),
                "generated": len(new),
                "shortfall": max(int(rows.target_counts[label]) - len(new), 0) * oversamples,
            }
            for label, new in enumerate(self._added[member])
        }

    def _generate_rows(self, group: list[int], states: list[Tensors], hardware: Hardware) -> None:
        members, decoders = [self._members[m] for m in group], [s["decoder"] for s in states]
        is_counter_based, size = "counter_based" in states[0], len(self._block_classes)
        generator = RowGenerator(members, decoders, self._rows, hardware, is_counter_based)
        attempts = torch.stack([state["attempts"] for state in states])
        start, self._row_count = self._row_count, self._row_count + attempts.numel()
        generator.decode_rows(
            attempts, self.x[start : self._row_count].unflatten(0, attempts.shape)
        )
        for block, (member, numbers) in enumerate(zip(group, attempts.numpy(), strict=True)):
            passed = np.flatnonzero(numbers)
            ends = passed.searchsorted(self._rows.target_counts.cumsum()[:-1])
            self._added[member] = np.split(start + block * size + passed, ends)

    def _resample_rows(self, member: Member[IcvaeDnnConfig]) -> list[Indices]:
        """Return, for each class, the indices of the rows that another oversampler adds."""
        rows, method = self._rows, member.config.oversampler
        if method == "none":
            return [indices[:0] for indices in rows.by_class]
        if method == "random":
            rng = np.random.default_rng([*member.seed_key, Stream.OVERSAMPLING])
            return [
                rng.choice(i, int(n)) for i, n in zip(rows.by_class, rows.deficits, strict=True)
            ]
        from raysearch.models.icvae_dnn.smote import interpolate_rows

        added = []
        for label, new in enumerate(interpolate_rows(method, rows, member.seed_key)):
            self.x[self._row_count : self._row_count + len(new)] = new
            added.append(self._row_count + np.arange(len(new)))
            self._row_count += rows.target_counts[label]
        return added
