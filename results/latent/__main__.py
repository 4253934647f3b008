"""Replay the stored scans, and write results/latent.md: python -m results.latent.

Replays are cached in --work, so a second call resumes. The live runs need RAYSEARCH_DATA.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import jinja2
import numpy as np
import pandas as pd

from benchmarks.cache import create_cache_directory
from raysearch.reporting.comparison_text import format_strategy_rows
from raysearch.reporting.figures import regret_against_cost
from raysearch.reporting.figures.style import render_svg
from raysearch.storage.stored_scan import StoredScan
from raysearch.storage.summary import ComparisonSummary
from raysearch.workflows.replay_summary import summarise_replays
from results.latent import replays
from results.latent.replays import Benchmark, is_shaped, select_default_width
from results.markdown import format_table
from results.store import SCANS

DIRECTORY = Path(__file__).parent
RULES = ("square-root rule", "PCA (95%)", "TwoNN", "largest size")

Scans = Mapping[str, StoredScan]


def compare_strategies(benchmark: Benchmark, scans: Scans, *functions: Callable) -> dict:
    """Return the summary that `compare` would write for the replays of `functions`."""
    tables = [
        benchmark.load_replays(name, scan, function).assign(scan=index)
        for function in functions
        for index, (name, scan) in enumerate(scans.items())
    ]
    return summarise_replays([*scans.values()], pd.concat(tables)) | {"run": "", "command": ""}


def format_comparison(summary: dict) -> str:
    header, rows = format_strategy_rows(ComparisonSummary.model_validate(summary))
    return format_table(header, ([row.name, *row.cells] for row in rows))


def load_default_replays(benchmark: Benchmark, name: str, scan: StoredScan) -> pd.DataFrame:
    """Return the replays of `latent` at its default budget."""
    rows = benchmark.load_replays(name, scan, replays.replay_sizes)
    return rows[(rows["strategy"] == "latent") & (rows["budget"] == rows["budget"].iloc[0])]


def format_scans(benchmark: Benchmark, scans: Scans) -> str:
    table = []
    for name, scan in scans.items():
        rows = load_default_replays(benchmark, name, scan)
        by_rule = benchmark.load_replays(name, scan, replays.replay_sizes).groupby("strategy")
        regrets = [scan.seed_std, *rows[["random_regret", "regret"]].mean()]
        regrets += [*by_rule["regret"].mean()[[*RULES]]]
        title = f"**{name}**" if is_shaped(scan, rows) else name
        table.append([title, len(scan.values), *(f"{1000 * value:.1f}" for value in regrets)])
    return format_table(["scan", "sizes", "seed spread", "random size", "latent", *RULES], table)


def format_statements(benchmark: Benchmark, groups: Mapping[str, Scans]) -> str:
    """Compare what `latent` states at its default budget with the scans."""
    table = []
    for title, scans in groups.items():
        columns = ["ties_contain_best", "ties_share", "at_stake", "regret", "epochs"]
        by_scan = [
            load_default_replays(benchmark, *item)[columns].astype(float).mean()
            for item in scans.items()
        ]
        means = pd.DataFrame(by_scan).mean()
        trainings = fmean(
            m["epochs"] / s.space.epochs for m, s in zip(by_scan, scans.values(), strict=True)
        )
        cells = [f"{means[name]:.0%}" for name in columns[:2]]
        cells += [f"{1000 * means[name]:.1f}" for name in columns[2:4]]
        table.append([title, len(scans), f"{trainings:.1f}", *cells])
    header = [
        "",
        "scans",
        "trainings",
        "ties contain the best",
        "sizes that tie",
        "expected loss",
        "regret",
    ]
    return format_table(header, table)


def compute_seed_correlation(scans: Sequence[StoredScan]) -> float:
    """Return the mean correlation between the residuals of two sizes that share a seed."""
    correlations = []
    for scan in scans:
        covariance = np.cov(scan.values.to_numpy())
        shared = (covariance.sum() - covariance.trace()) / (len(covariance) - 1)
        correlations.append(shared / covariance.trace())
    return fmean(correlations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/latent"))
    sources = [DIRECTORY / f"{name}.py" for name in ("fitting", "peers", "replays")]
    benchmark = Benchmark(create_cache_directory(parser.parse_args().work, *sources))

    def select_shaped(scans: Scans) -> Scans:
        items = scans.items()
        return {n: s for n, s in items if is_shaped(s, load_default_replays(benchmark, n, s))}

    single = {name: select_default_width(scan) for name, scan in benchmark.scans.items()}
    shaped = select_shaped(single)
    labelled = {name: scan for name, scan in shaped.items() if scan.metadata.data.labelled}
    unlabelled = {name: scan for name, scan in shaped.items() if name not in labelled}
    widths = select_shaped({n: s for n, s in benchmark.scans.items() if s.structure_count > 1})
    others = {path.name: StoredScan.read(path) for path in sorted(SCANS.iterdir())}
    groups = {"Shaped, labelled": labelled, "Shaped, unlabelled": unlabelled, "All shaped": shaped}
    groups["Without a shape"] = {name: scan for name, scan in single.items() if name not in shaped}
    groups |= {"Three widths, shaped": widths, "Other recipes": others}

    def format_strategies(scans: Scans, *functions: Callable) -> str:
        return format_comparison(
            compare_strategies(benchmark, scans, replays.replay_sizes, *functions)
        )

    summary = compare_strategies(benchmark, labelled, replays.replay_sizes, replays.replay_peers)
    (DIRECTORY / "regret.svg").write_text(render_svg(regret_against_cost(summary)))
    page = jinja2.Template((DIRECTORY / "page.md.jinja").read_text()).render(
        counts={title: len(scans) for title, scans in groups.items()},
        scan_count=len(single),
        labelled=format_strategies(
            labelled, replays.replay_peers, replays.replay_variants, replays.run_live
        ),
        unlabelled=format_strategies(unlabelled),
        widths=format_strategies(widths, replays.replay_variants),
        statements=format_statements(benchmark, groups),
        scans=format_scans(benchmark, single),
        others=format_scans(benchmark, others),
        seed_correlation=compute_seed_correlation([*labelled.values()]),
        prior=benchmark.load_prior(),
    )
    DIRECTORY.with_suffix(".md").write_text(page + "\n")


if __name__ == "__main__":
    main()
