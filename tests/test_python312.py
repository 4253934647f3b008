"""The code that GPU hosts run uses no syntax, API or lazy annotation that Python 3.12 lacks."""

import ast
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("engine", "metrics", "models")
ENTRY_POINTS = [
    ROOT / "benchmarks/gpu.py",
    *(path for name in PACKAGES for path in ROOT.glob(f"raysearch/{name}/**/*.py")),
    *(path for name in PACKAGES for path in ROOT.glob(f"tests/{name}/**/*.py")),
]


def find_imported_names(node):
    """Dotted names that `node` imports at run time, inside functions too."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases):
            yield from (f"{module}.{alias.name}" for alias in aliases)
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from find_imported_names(child)


@pytest.fixture(scope="module")
def gpu_host_files():
    """The entry points, every file of this repository that they import, and conftest.py."""
    files, pending = set(), set(ENTRY_POINTS)
    while pending:
        files.add(path := pending.pop())
        for name in find_imported_names(ast.parse(path.read_text())):
            module = Path(*name.split("."))
            for stem in (module, *module.parents[:-1]):
                candidates = {ROOT / f"{stem}.py", ROOT / stem / "__init__.py"}
                pending |= {file for file in candidates - files if file.exists()}
    return sorted(path.relative_to(ROOT) for path in {*files, ROOT / "tests/conftest.py"})


def run_tool(*arguments, directory):
    command = [sys.executable, "-m", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.stdout or not process.returncode, process.stderr
    return process.stdout


def find_incompatibilities(files, directory):
    """ruff finds syntax and lazy annotations. APIs are the errors that mypy gives only for 3.12."""
    ruff = ["ruff", "check", "--isolated", "--target-version=py312", "--select=F821,TC004"]
    findings = json.loads(run_tool(*ruff, "--output-format=json", *files, directory=directory))
    mypy = ["mypy", "--config-file=", "--no-site-packages", "--follow-imports=skip"]
    mypy += ["--explicit-package-bases", "--check-untyped-defs", "--cache-dir=/dev/null", *files]
    old_lines, new_lines = (
        set(run_tool(*mypy, f"--python-version={version}", directory=directory).splitlines())
        for version in ("3.12", "3.14")
    )
    assert not any("prevented further checking" in line for line in new_lines), new_lines
    # Compared by position, because a message can spell a type differently in each version.
    new_positions = {line.partition(": error:")[0] for line in new_lines}
    return [f"{f['filename']}:{f['location']['row']}: {f['message']}" for f in findings] + sorted(
        line
        for line in old_lines
        if ": error:" in line and line.partition(": error:")[0] not in new_positions
    )


def test_gpu_host_code_is_compatible(gpu_host_files):
    assert Path("raysearch/data/loader.py") in gpu_host_files
    assert find_incompatibilities(gpu_host_files, ROOT) == []


def test_ruff_does_not_upgrade_gpu_host_code(gpu_host_files):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    patterns = []
    for pattern in settings["per-file-target-version"]:
        prefix, _, rest = pattern.partition("{")
        choices, _, suffix = rest.partition("}")
        patterns += [prefix + choice + suffix for choice in choices.split(",")]
    assert [path for path in gpu_host_files if not any(map(path.full_match, patterns))] == []


def test_check_finds_each_kind_of_incompatibility(tmp_path):
    sources = {
        "forward_reference": "class Node:\n    def copy(self) -> Node: ...",
        "lazy_import": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n"
        "    from decimal import Decimal\ndef parse(number: Decimal): ...",
        "new_module": "import compression.zstd",
        "new_function": "from copy import replace",
        "new_keyword": "from concurrent.futures import Executor\n"
        "Executor().map(str, [1], buffersize=2)",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)
    report = "\n".join(find_incompatibilities([f"{name}.py" for name in sources], tmp_path))
    assert [name for name in sources if f"{name}.py" not in report] == []

    (tmp_path / "syntax.py").write_text("try: pass\nexcept OSError, ValueError: pass")
    assert find_incompatibilities(["syntax.py"], tmp_path)
