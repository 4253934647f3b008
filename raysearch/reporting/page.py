"""report.html, and the shorter card that a notebook displays."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import yaml
from markupsafe import Markup

from raysearch.atomic_write import open_output
from raysearch.errors import InputError, format_list
from raysearch.families import AUTO, FAMILIES
from raysearch.formatting import format_path
from raysearch.reporting import REPORT_FILE_NAME
from raysearch.reporting.figure_registry import FigureRegistry
from raysearch.reporting.figures.style import FILE_EXTENSIONS, render_svg, save
from raysearch.reporting.overview import build_comparison_overview, build_run_overview
from raysearch.reporting.run_comparison import RunComparison
from raysearch.reporting.run_view import RunView
from raysearch.reporting.table_export import serialize_tables
from raysearch.reporting.tables import build_run_tables, build_strategies_table
from raysearch.storage.overwrite_check import check_no_overwrite, list_run_files
from raysearch.storage.summary import ComparisonSummary, is_comparison

SECTION_TITLES = {"detection": "Detection", "latent": "Latent size", "trials": "Trials"}
SECTION_TITLES |= {"classifier": "Classifier trials", "strategies": "Strategies", "data": "Data"}
SECTION_TITLES["runs"] = "Runs"
COMPARISON_FILE_NAME = "runs.html"
_AUTOENCODER_TITLES = {"latent": "Autoencoder latent size", "trials": "Autoencoder trials"}
_SAVE_OPTIONS = "--figures figures --tables tables"

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("raysearch.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Report:
    """The report of the run or the comparison in `directory`, or of several runs."""

    def __init__(self, directory: Path, *other_directories: Path) -> None:
        if other_directories:
            runs = RunComparison([directory, *other_directories])
            self.figures, self._context = runs.build_figures(), _build_runs_context(runs)
        elif is_comparison(directory):
            summary = ComparisonSummary.read(directory)
            self.figures = FigureRegistry.from_comparison(summary)
            self._context = _build_comparison_context(summary)
        else:
            run = RunView(directory)
            self.figures, self._context = FigureRegistry.from_run(run), _build_run_context(run)

    def render_page(self) -> str:
        specs, tables = self.figures.sections, self._context["tables"]
        names = [name for name in SECTION_TITLES if specs.get(name) or tables.get(name)]
        if self._context["command_name"] in ("scan", "latent"):
            names.sort(key=lambda name: name != "latent")
        titles = SECTION_TITLES | (_AUTOENCODER_TITLES if "classifier" in names else {})
        sections = {name: titles[name] for name in names}
        return self._render_template("page.html", sections=sections, figure_specs=specs)

    def serialize_tables(self) -> dict[str, str]:
        return serialize_tables(self._context["tables"])

    def render_card(self) -> str:
        """Render the overview, and the first figure of each section."""
        first_specs = [specs[0] for specs in self.figures.sections.values() if specs]
        return self._render_template("card.html", figure_specs=first_specs)

    def _render_template(self, name: str, **context: Any) -> str:
        # Marking the SVG as safe is correct because matplotlib has escaped its text.
        context["render_figure"] = lambda name: Markup(render_svg(self.figures[name]))
        with matplotlib.style.context("default"):
            return _ENVIRONMENT.get_template(name).render(self._context | context)


def write_report(
    directories: Sequence[Path],
    output_path: Path | None = None,
    figure_directory: Path | None = None,
    table_directory: Path | None = None,
) -> Path:
    """Write the page, and its figures and tables if requested. Return the page's path."""
    report = Report(*directories)
    default_path = (
        Path(COMPARISON_FILE_NAME) if directories[1:] else directories[0] / REPORT_FILE_NAME
    )
    output_path = output_path or default_path.absolute()
    stems = {name: figure_directory / name for name in report.figures} if figure_directory else {}
    figure_paths = [Path(f"{stem}.{ext}") for stem in stems.values() for ext in FILE_EXTENSIONS]
    texts = {output_path: report.render_page()}
    if table_directory:
        texts |= {table_directory / name: text for name, text in report.serialize_tables().items()}
    inputs = [path for directory in directories for path in list_run_files(directory)]
    check_no_overwrite([*texts, *figure_paths], inputs)
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_output(path) as file:
                file.write(text.encode(errors="replace"))
        for name, stem in stems.items():
            save(report.figures[name], stem)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return output_path


def _build_run_context(run: RunView) -> dict[str, Any]:
    return {
        "command_name": run.metadata.command_name,
        "data": run.metadata.data.name,
        "model": " and ".join(FAMILIES[model].display_name for model in run.metadata.spaces),
        "overview": build_run_overview(run),
        "tables": build_run_tables(run),
        "commands": list(_iter_commands(run)),
        "metadata": run.metadata,
        "workers": run.cost.workers,
        "space": yaml.safe_dump_all(
            run.metadata.spaces.values(), sort_keys=False, default_flow_style=None
        ),
    }


def _build_comparison_context(summary: ComparisonSummary) -> dict[str, Any]:
    return {
        "command_name": "compare",
        "data": summary.data.name,
        "model": " and ".join(
            f.display_name for m, f in FAMILIES.items() if summary.model in (m, AUTO)
        ),
        "overview": build_comparison_overview(summary),
        "tables": {"strategies": [build_strategies_table(summary)]},
        "commands": [("Compare again", summary.command)],
        "metadata": None,
    }


def _build_runs_context(comparison: RunComparison) -> dict[str, Any]:
    runs = comparison.runs.values()
    command = shlex.join(["raysearch", "report", *(format_path(run.path) for run in runs)])
    return {
        "command_name": "report",
        "data": format_list(dict.fromkeys(run.metadata.data.name for run in runs), 3),
        "model": f"{len(runs)} runs",
        "overview": comparison.build_overview(),
        "tables": comparison.build_tables(),
        "commands": [("Save the figures and tables", f"{command} {_SAVE_OPTIONS}")],
        "metadata": None,
    }


def _iter_commands(run: RunView) -> Iterator[tuple[str, str]]:
    """Yield (purpose, command line) pairs."""
    command, directory = run.metadata.command, shlex.quote(format_path(run.path))
    placeholders = [word for word in ("DATA", "SPACE") if word in shlex.split(command)]
    remark = f" (Python passed {' and '.join(placeholders)} in memory)" if placeholders else ""
    if not run.summary:
        yield f"Resume it{remark}", f"{command} --out {directory}"
    yield f"Run it again{remark}", command
    if run.summary and (run.path / "detector").exists():
        yield "Score new rows", f"raysearch predict {directory} FILE"
    if (study := run.path / "study.journal").exists():
        yield "Browse the Optuna study", shlex.join(["optuna-dashboard", str(study)])
    yield "Save the figures and tables", f"raysearch report {directory} {_SAVE_OPTIONS}"
