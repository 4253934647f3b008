"""The commands and code blocks of the README and the manual, run with reduced budgets."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

from raysearch.cli import app, main
from raysearch.data.datasets import demo
from raysearch.tuning.space import Range
from raysearch.tuning.space_loader import load_space
from raysearch.workflows import spaces
from raysearch.workflows.replay_cases import iter_size_cases

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "results" / "README.md"]
DOWNLOAD_OR_CLUSTER_PATTERN = re.compile(
    r"nsl-kdd|unsw-nb15|iotid20|n-baiot|--address|--gpus|ray\.init"
)


def find_examples(page):
    """Yield (kind, text) for each Python block, space and command line that can be checked."""
    code_blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    for language, text in code_blocks:
        if language == "python" and not DOWNLOAD_OR_CLUSTER_PATTERN.search(text):
            yield "python", text
        elif language == "yaml" and "parameters:" in text:
            yield "space", text
        for line in re.findall(r"^(?:\$ )?(raysearch .*)", text.replace("\\\n", ""), re.MULTILINE):
            yield "cli", line


def format_page_id(page):
    return str(page.relative_to(ROOT))


# The tutorial needs a shell, and has its own test.
PAGES_WITH_EXAMPLES = [p for p in PAGES if any(find_examples(p)) and p.name != "tutorial.md"]


@pytest.fixture
def reduced_budgets(monkeypatch, tmp_path, in_process_executor):
    """A working directory with the files that the manual names, in which every run is tiny."""
    resolve_spaces = spaces.resolve_spaces

    def reduce_space(space):
        overrides = {"latent": Range(low=2, high=3), "scaling": ["log"]}
        parameters = {
            name: overrides.get(name, values) for name, values in space.parameters.items()
        }
        return space.model_copy(
            update={"epochs": 1, "seeds": 2, "trials": 2, "parameters": parameters}
        )

    monkeypatch.setattr(
        spaces,
        "resolve_spaces",
        lambda *arguments: [*map(reduce_space, resolve_spaces(*arguments))],
    )
    monkeypatch.setattr("raysearch.workflows.compare.iter_search_cases", lambda *_: ())
    monkeypatch.setattr("raysearch.workflows.compare.iter_size_cases", build_first_replay_case)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").symlink_to(ROOT / "results")
    flows = pd.DataFrame(demo.generate_flows()).sample(1200, random_state=0)
    flows[:1000].to_csv("flows.csv", index=False)
    flows[1000:].to_csv("new-flows.csv", index=False)
    week = pd.concat([flows] * 2, ignore_index=True)
    week.assign(ts=1.7e9 + 200 * week.index).to_csv("this-week.csv", index=False)
    with in_process_executor():
        yield


def build_first_replay_case(scan, _):
    return [next(iter_size_cases(scan, repeats=2))]


def run_command(line):
    command, *arguments = shlex.split(line, comments=True)[1:]
    if DOWNLOAD_OR_CLUSTER_PATTERN.search(line) and command != "compare":
        # Only parse the arguments.
        typer.main.get_command(app).commands[command].make_context(command, arguments)
        return
    with pytest.raises(SystemExit) as exit_info:
        main([command, *arguments, *["--trials", "2"] * (command in ("search", "latent"))])
    assert exit_info.value.code == 0, line


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=format_page_id)
@pytest.mark.usefixtures("reduced_budgets")
def test_examples_on_page_run(page):
    namespace = {}
    for kind, text in find_examples(page):
        if kind == "python":
            exec(text, namespace)
        elif kind == "space":
            path = Path(text.split()[1] if text.startswith("#") else "space.yaml")
            path.write_text(text)
            load_space(path)
        else:
            run_command(text)


def test_examples_of_each_kind_are_found():
    assert {kind for page in PAGES for kind, _ in find_examples(page)} == {"python", "space", "cli"}
    assert {"README.md", "predict.md", "reference.md"} <= {p.name for p in PAGES_WITH_EXAMPLES}


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_links_on_page_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
