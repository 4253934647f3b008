"""The `latent` section of the summary: the best latent size of each structure."""

from collections import Counter
from collections.abc import Sequence

from raysearch.data import subsample_evenly
from raysearch.models.base import Config
from raysearch.problem import Problem
from raysearch.storage.summary import LatentResult, StructureResult
from raysearch.tuning.latent.dimension_estimators import MAX_ROWS, estimate_dimensions
from raysearch.tuning.latent.grid import LatentGrid
from raysearch.tuning.latent.posterior import TOLERANCE, LatentPosterior
from raysearch.tuning.selection import rank_configs
from raysearch.tuning.space import Space
from raysearch.tuning.trial import Trial

MAX_STRUCTURES = 12
"""Curves are stored for this many structures, the best first."""
SCAN_SEED_COUNT = 20
"""The seed count of Song et al., used to state the cost of a full scan."""


def summarise_latent(
    problem: Problem, trials: Sequence[Trial], best_config: Config, is_scan: bool
) -> LatentResult:
    """A scan ranks by plain means, and has enough trials to fit each structure on its own."""
    space, fold, grid = problem.space, problem.first_fold, LatentGrid.from_space(problem.space)
    results = rank_configs(trials, space.objective)
    ranked = [result.config for result in results]
    if not is_scan:
        posterior = LatentPosterior.from_trials(grid, trials, space.objective)
        ranked = posterior.rank_configs(ranked)
    best_by_structure: dict = {}
    for config in (best_config, *ranked):
        best_by_structure.setdefault(grid.get_structure(config), config)
    trial_counts = Counter({result.config: len(result.values) for result in results})
    structures = []
    for structure, config in list(best_by_structure.items())[:MAX_STRUCTURES]:
        if is_scan:
            posterior = LatentPosterior.from_trials(
                LatentGrid([structure]), trials, space.objective
            )
        structures.append(_summarise_structure(space, posterior, config, trial_counts))
    sample_rows = subsample_evenly(problem.get_split(fold).train, MAX_ROWS)
    sample = problem.encode_rows(best_config.scaling, fold, sample_rows)
    return LatentResult(
        **structures[0].model_dump(exclude={"structure", "curve"}),
        structures=structures,
        dimension_estimates=estimate_dimensions(sample.x),
        trial_count=len(trials),
        full_scan={"seeds": SCAN_SEED_COUNT, "trainings": SCAN_SEED_COUNT * len(grid.configs)},
    )


def _summarise_structure(
    space: Space, posterior: LatentPosterior, config: Config, trial_counts: Counter[Config]
) -> StructureResult:
    structure, regret = posterior.grid.get_structure(config), posterior.estimate_regret(config)
    indices = posterior.grid.get_indices(structure)
    return StructureResult(
        structure=config.model_dump(
            mode="json", include=space.varied_parameters.keys() - {"latent"}
        ),
        size=config.latent,
        ties=(ties := posterior.find_ties(config)),
        smallest=ties[0],
        is_significant=len(ties) < len(indices),
        is_converged=regret < TOLERANCE,
        expected_regret=regret,
        curve={
            "sizes": structure.sizes,
            "mean": posterior.mean[indices].tolist(),
            "std": posterior.std[indices].tolist(),
            "seeds": [trial_counts[other] for other in structure.configs.values()],
        },
    )
