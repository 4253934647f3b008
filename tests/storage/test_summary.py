import json
from pathlib import Path

import pytest

from raysearch import InputError
from raysearch.storage.summary import RunSummary

STORED_SCANS = sorted(Path(__file__).parents[2].glob("results/scans/*"))


@pytest.mark.parametrize("directory", STORED_SCANS, ids=lambda path: path.name)
def test_typed_summary_preserves_every_stored_key_and_value(directory):
    stored = json.loads((directory / "summary.json").read_text())
    # Compared as text, because 1 == 1.0 but a count must stay an integer.
    actual = json.dumps(RunSummary.read(directory).to_dict(), sort_keys=True)
    assert actual == json.dumps(stored, sort_keys=True)


def test_summary_with_missing_keys_is_refused_by_name(tmp_path):
    (tmp_path / "summary.json").write_text('{"verb": "scan"}')
    with pytest.raises(InputError, match=r"summary\.json is damaged"):
        RunSummary.read(tmp_path)
