"""Mutated input either parses or raises `InputError`. FUZZ_EXAMPLES=20000 searches at random."""

import json
import os
import re
import shutil
from contextlib import suppress
from functools import reduce

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import raysearch
from raysearch.data import load_dataset
from raysearch.errors import InputError
from raysearch.models import get_family
from raysearch.options import SearchOptions
from raysearch.storage.run_directory import RunDirectory
from raysearch.tuning.space import Space
from raysearch.tuning.space_loader import BUNDLED_DIRECTORY, load_space
from raysearch.workflows.search import create_search

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 40)),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

ROWS = [
    f"{n * 7 % 31},{n / 8},{'tcp' if n % 3 else 'udp'},{'DoS' if n % 4 else 'normal'}"
    for n in range(40)
]
HEADS = {
    "csv": "bytes,duration,proto,label\n",
    "arff": "@relation flows\n@attribute bytes numeric\n@attribute 'duration' real\n"
    "@attribute proto {tcp,udp}\n@attribute label {normal,DoS}\n@data\n",
    "zeek": "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n"
    "#path\tconn\n#fields\tbytes\tduration\tproto\tlabel\n#types\tcount\tinterval\tenum\tstring\n",
}
TOKENS = [
    *",;|\t\n\r \"'#%@{}[]\\-.*(é\ufeff\x1c",
    "",
    "\\x",
    "\\xzz",
    "\\x0a",
    "\\x22",
    "\\xe9",
    "1",
]
TOKENS += [
    "label",
    "bytes",
    "#fields",
    "#fields\t",
    "#separator ",
    "\n#close\n",
    "@data",
    "@attribute ",
]
SCALARS = [
    None,
    True,
    0,
    -1,
    1,
    2,
    7,
    0.5,
    1e-320,
    1e308,
    10**30,
    10**400,
    float("nan"),
    float("inf"),
]
SCALARS += ["", "auto", "1e5", "1e999", "mse", "log", "8-4", "icvae-dnn", "explore"]
KEYS = [*Space.model_fields, "low", "high", "step", "log", "epoch", "auc", "0", "99", "-1"]
KEYS += [name for model in ("ae", "icvae-dnn") for name in get_family(model).CONFIG.model_fields]

text_edits = st.lists(
    st.tuples(st.integers(0, 200), st.sampled_from([0, 0, 1, 3, 30]), st.sampled_from(TOKENS)),
    min_size=1,
    max_size=4,
)
values = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=4,
)


def apply_edit(text, edit):
    start, length, token = edit
    start %= len(text) + 1
    return text[:start] + token + text[start + length :]


def list_entries(node):
    """Return (container, key) for every value that is nested in `node`."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [entry for key in keys for entry in [(node, key), *list_entries(node[key])]]


def mutate_tree(tree, data):
    container, key = data.draw(st.sampled_from(list_entries(tree)))
    action = data.draw(st.sampled_from(["replace", "replace", "delete", "add"]))
    if action == "delete":
        del container[key]
    elif action == "add" and isinstance(container, dict):
        container[data.draw(st.sampled_from(KEYS))] = data.draw(values)
    else:
        container[key] = data.draw(values)


@pytest.mark.parametrize("kind", HEADS)
@fuzz
@given(edits=text_edits, is_repeated=st.booleans())
@example(edits=[(13, 2, "la")], is_repeated=False)
def test_mutated_header_is_read_or_refused(kind, edits, is_repeated, tmp_path):
    body = "\n".join([*ROWS, ""]).replace(",", "\t" if kind == "zeek" else ",")
    text = (HEADS[kind] + body) * is_repeated + reduce(apply_edit, edits, HEADS[kind]) + body
    (path := tmp_path / "flows.txt").write_text(text)
    with suppress(InputError):
        assert 0 < load_dataset(path).report.rows <= len(text.splitlines())


def check_space(path):
    with suppress(InputError):
        space = load_space(path).resolve_auto_values(1000, 20)
        assert load_space(space.model_dump(mode="json")).epochs == space.epochs
        assert create_search(SearchOptions(), space, {space.model: space}).trial_count > 0


@pytest.mark.parametrize("name", ["ae", "icvae-dnn"])
@fuzz
@given(data=st.data())
def test_mutated_space_is_loaded_or_refused(name, data, tmp_path):
    content = yaml.safe_load((BUNDLED_DIRECTORY / f"{name}.yaml").read_text())
    content |= {"initial": [{"latent": 8}], "exclude": [{"latent": [5, 6]}]}
    mutate_tree(content, data)
    (path := tmp_path / "space.yaml").write_text(yaml.safe_dump(content))
    check_space(path)


@fuzz
@given(
    value=st.lists(
        st.sampled_from(
            [
                *"[]{},:?-\n ",
                "&a ",
                "*a",
                "<<",
                "!!int ",
                "!!set ",
                "!!binary ",
                "2024-13-45",
                "1",
                "0x",
                "low",
            ]
        ),
        max_size=7,
    )
)
@example(value=["2024-13-45"])
@example(value=["&a [*a]"])
def test_yaml_syntax_in_a_space_is_loaded_or_refused(value, tmp_path):
    (path := tmp_path / "space.yaml").write_text("parameters:\n  latent: " + "".join(value))
    check_space(path)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, in_process_executor):
    with in_process_executor():
        options = {"width": 8, "epochs": 3, "trials": 3, "seeds": 1, "quiet": True}
        return raysearch.search(**options, out=tmp_path_factory.mktemp("fuzzing") / "run").path


@fuzz
@given(data=st.data())
def test_mutated_log_gives_tables_or_is_refused(finished_run, data, tmp_path):
    events = [*map(json.loads, (finished_run / "log.jsonl").read_text().splitlines())]
    mutate_tree(events, data)
    shutil.copy(finished_run / "run.json", tmp_path)
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    with suppress(InputError):
        run = RunDirectory(tmp_path)
        run.write_tables()
        assert run.state.compute_cost().trials == len(run.state.trials)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r'"mcc":\[[^]]*\]', '"mcc":[null]'),
        (r'"mcc":\[[^]]*\]', '"mcc":[0.5,0.5]'),
        (r'"mcc":\[[^]]*\],', ""),
        (r'"epoch":\[3\]', '"epoch":[4]'),
        (r'"scaling":"[^"]*"', '"scaling":"minmax"'),
    ],
)
def test_valid_json_with_a_damaged_event_is_refused(finished_run, pattern, replacement, tmp_path):
    shutil.copy(finished_run / "run.json", tmp_path)
    text = re.sub(pattern, replacement, (finished_run / "log.jsonl").read_text(), count=1)
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(InputError, match=r"log\.jsonl is damaged at line"):
        RunDirectory(tmp_path)
