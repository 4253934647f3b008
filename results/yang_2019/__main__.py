"""Write results/yang_2019.md: python -m results.yang_2019."""

import argparse
from pathlib import Path
from typing import Any

import jinja2

import raysearch
from benchmarks.cache import create_cache_directory
from raysearch.data import load_dataset
from raysearch.problem import ALL_ROWS, Problem
from raysearch.reporting.summary_text import format_best_config
from raysearch.storage.summary import RunSummary
from raysearch.tuning.space_loader import load_space
from results.icvae_dnn_seeds import BOUNDED_SPACE, format_percent
from results.yang_2019.protocols import PAPER_FPR_KEY, SPACE_POLICY_KEY, Protocol
from results.yang_2019.tables import (
    compute_seed_metrics,
    describe_accuracy,
    format_detection_table,
    format_generation_table,
)

PACKAGE_DIRECTORY = Path(__file__).parent
SEED_COUNT, UNSW_SEED_COUNT = 10, 3
UNSW_STRUCTURE = {"hidden": "140-80-40", "latent": 20}
UNSW_EPOCH_ROWS = 65_536


class Section:
    """One protocol's results, formatted for the page template."""

    def __init__(self, protocol: Protocol, directory: Path) -> None:
        self.protocol, self._records = protocol, protocol.load_records(directory)
        self._dataset = protocol.problem.dataset

    def format_detection(
        self, data: str, policy: str = SPACE_POLICY_KEY, with_paper: bool = True
    ) -> str:
        test = data if data in self._dataset.tests else "test"
        confusions = {
            name: record["confusions"][policy][test] for name, record in self._records.items()
        }
        return format_detection_table(confusions, self._dataset.classes, data, with_paper)

    def format_generation(self, data: str) -> str:
        return format_generation_table(self._records["ICVAE-DNN"], data)

    def compute_metrics(self, policy: str = SPACE_POLICY_KEY) -> dict[str, dict[str, list[float]]]:
        """Return each model's metrics on KDDTest+, with one value per seed."""
        return {
            name: compute_seed_metrics(
                record["confusions"][policy]["KDDTest+"], self._dataset.classes
            )
            for name, record in self._records.items()
        }


def build_sections(output_directory: Path) -> dict[str, Any]:
    grid = raysearch.scan("nsl-kdd-20", space="yang-2019", out=output_directory / "grid")
    search = raysearch.search("nsl-kdd-20", space=BOUNDED_SPACE, out=output_directory / "search")
    kdd = load_dataset("nsl-kdd-20")
    paper_space, search_space = load_space("yang-2019"), load_space(BOUNDED_SPACE)
    grid_config, search_config = (run.summary["best"]["config"] for run in (grid, search))
    epochs = int(grid.trials.query("role == 'refit'")["epoch"].max())
    unsw = Problem(
        load_dataset("unsw-nb15"), load_space("yang-2019", epoch_rows=UNSW_EPOCH_ROWS), 0
    )
    protocols = {
        "paper": Protocol(Problem(kdd, paper_space, 0), ALL_ROWS, grid_config, epochs, SEED_COUNT),
        "tuned": Protocol(
            Problem(kdd, search_space, 0), None, search_config, search_space.epochs, SEED_COUNT
        ),
        "unsw": Protocol(unsw, ALL_ROWS, grid_config | UNSW_STRUCTURE, epochs, UNSW_SEED_COUNT),
    }
    return {
        name: Section(protocol, output_directory / name) for name, protocol in protocols.items()
    } | {
        "grid_best": format_best_config(RunSummary.read(grid.path)),
        "search_best": format_best_config(RunSummary.read(search.path)),
        "precision": grid.summary["cost"]["workers"][0]["precision"],
        "unsw_notes": unsw.dataset.report.notes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/yang-2019", help="Finished work resumes.")
    source = (PACKAGE_DIRECTORY / "page.md.jinja").read_text()
    template = jinja2.Template(source, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    page = template.render(
        build_sections(create_cache_directory(parser.parse_args().out, PACKAGE_DIRECTORY)),
        paper_fpr_key=PAPER_FPR_KEY,
        format_percent=format_percent,
        describe_accuracy=describe_accuracy,
    )
    PACKAGE_DIRECTORY.with_suffix(".md").write_text(page, encoding="utf-8")
    print(f"Wrote {PACKAGE_DIRECTORY.with_suffix('.md')}")


if __name__ == "__main__":
    main()
