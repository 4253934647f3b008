"""Select the pending trials that train together in one pack."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from raysearch.models.base import MemoryEstimate
from raysearch.tuning.trial import Trial


@dataclass(frozen=True)
class PackCapacity:
    """One worker's limits on a pack."""

    max_members: int
    cache_bytes: float
    """The memory that a step may access before it becomes bound by cache misses."""
    memory_bytes: float
    step_overhead: float = math.inf
    """A step's fixed cost, as the parameters x rows that take the same time."""

    def count_members(self, estimate: MemoryEstimate) -> int:
        """Return how many members of this size fit, and at least 1."""
        in_cache = self.cache_bytes / estimate.step_bytes
        in_memory = self.memory_bytes / (2 * estimate.step_bytes + estimate.other_bytes)
        return max(int(min(self.max_members, in_cache, in_memory)), 1)


class TrialQueue:
    """Pending trials, grouped by the key that the members of a pack must share.

    The oldest trial is taken first, since the next decision waits for it. Few training states are
    then stored at a time, too.
    """

    def __init__(
        self,
        get_key: Callable[[Trial], Hashable],
        estimate_memory: Callable[[Trial], MemoryEstimate],
    ) -> None:
        self._get_key, self._estimate_memory = get_key, estimate_memory
        self._groups: dict[Hashable, dict[tuple[int, int], Trial]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._groups.values()))

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._groups.setdefault(self._get_key(trial), {})[_get_age(trial)] = trial

    def take_pack(self, capacity: PackCapacity, max_size: int) -> list[Trial]:
        """Dequeue the oldest trial, and those nearest to it in size and seed."""
        key = min(self._groups, key=lambda key: min(self._groups[key]))
        group = self._groups[key]
        candidates = [group[age] for age in sorted(group)[: 16 * capacity.max_members]]
        oldest, estimates = candidates[0], {t: self._estimate_memory(t) for t in candidates}
        costs = {t: e.parameter_count * t.config.batch_size for t, e in estimates.items()}
        # Members with one seed share their batches, which saves more than a full pack does.
        same_seed = [trial for trial in candidates if trial.seed == oldest.seed]
        similar = _select_similar(oldest, same_seed, costs, capacity.step_overhead)
        if len(similar) < capacity.max_members / 4:
            similar = _select_similar(oldest, candidates, costs, capacity.step_overhead)
        similar.sort(key=lambda t: (t.seed != oldest.seed, abs(costs[t] - costs[oldest]), t.number))
        nearest = similar[: capacity.count_members(estimates[oldest])]
        size = min(max_size, *(capacity.count_members(estimates[trial]) for trial in nearest))
        # Two packs of 9 are faster than one of 16 and one of 2.
        pack = similar[: math.ceil(len(similar) / math.ceil(len(similar) / size))]
        for trial in pack:
            del group[_get_age(trial)]
        if not group:
            del self._groups[key]
        return sorted(pack, key=lambda trial: trial.seed)


def _get_age(trial: Trial) -> tuple[int, int]:
    return trial.decision_index, trial.number


def _select_similar(
    anchor: Trial, trials: Sequence[Trial], costs: Mapping[Trial, int], step_overhead: float
) -> list[Trial]:
    """Split `trials` while that saves more padding than `step_overhead`. Keep `anchor`'s part."""
    trials = sorted(trials, key=costs.__getitem__)
    while True:
        savings = [n * (costs[trials[-1]] - costs[trial]) for n, trial in enumerate(trials, 1)]
        if max(savings) <= step_overhead:
            return trials
        split = savings.index(max(savings)) + 1
        trials = trials[:split] if anchor in trials[:split] else trials[split:]
