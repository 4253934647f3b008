"""The sentences that state a run's latent size, for the terminal and the report."""

from collections.abc import Iterator
from typing import NamedTuple

from raysearch import formatting
from raysearch.storage.summary import LatentResult, RunSummary


class LatentFact(NamedTuple):
    name: str
    value: str
    detail: str


def format_headline(latent: LatentResult) -> str:
    structure = formatting.format_parameters(latent.structures[0].structure)
    choice = f"{latent.size}, with {structure}" if structure else str(latent.size)
    if latent.is_significant:
        return f"The recommended latent size is {choice}."
    effect = "does not matter" if latent.is_converged else "shows no effect above seed noise"
    return f"Latent size {effect}. The recommended size is {choice}."


def iter_facts(summary: RunSummary, latent: LatentResult) -> Iterator[LatentFact]:
    """Yield the smallest tie and, unless the run is a full scan, its loss and saving."""
    sizes, ties = latent.structures[0].curve["sizes"], formatting.format_ranges(latent.ties)
    detail = f"{ties} tie" if latent.ties[1:] else "no other size ties"
    yield LatentFact(
        "smallest tie", str(latent.smallest), "all sizes tie" if latent.ties == sizes else detail
    )
    if summary.command_name == "latent":
        detail = f"{summary.metric_name}, against a full scan"
        yield LatentFact("expected loss", f"{latent.expected_regret:.3f}", detail)
        detail = f"{latent.trial_count:,} instead of {latent.full_scan['trainings']:,} for a scan "
        detail += f"with {latent.full_scan['seeds']} seeds"
        yield LatentFact("trainings saved", f"{latent.saved_trial_count:,}", detail)


def iter_remarks(summary: RunSummary, latent: LatentResult) -> Iterator[str]:
    if summary.command_name == "latent" and latent.is_converged:
        yield f"It stopped after {latent.trial_count:,} trainings: more would gain too little."
    elif summary.command_name == "latent":
        yield "A larger --trials with the same --out refines the estimate."
    estimates = latent.dimension_estimates.items()
    text = "; ".join(f"{formatting.ESTIMATE_NAMES[name]}: {size}" for name, size in estimates)
    yield f"Estimates without training: {text}."


def describe_latent(summary: RunSummary, latent: LatentResult) -> str:
    """State the result in a paragraph, for a run that varies other parameters too."""
    (fact, *_), remarks = iter_facts(summary, latent), iter_remarks(summary, latent)
    return " ".join(
        [format_headline(latent), f"The {fact.name} is {fact.value} ({fact.detail}).", *remarks]
    )
