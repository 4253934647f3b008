"""The data sets that load by name, each as its paper prepares it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysearch.data.datasets import demo, iotid20, n_baiot, nsl_kdd, unsw_nb15
from raysearch.data.sources import Source, open_source
from raysearch.errors import InputError, did_you_mean
from raysearch.options import DataOptions

KNOWN_DATASETS: dict[str, Callable[[DataOptions], Source]] = {
    "demo": demo.open_dataset,
    "nsl-kdd": nsl_kdd.open_complete,
    "nsl-kdd-20": nsl_kdd.open_twenty_percent,
    "nsl-kdd-song": nsl_kdd.open_song,
    "unsw-nb15": unsw_nb15.open_dataset,
    "iotid20": iotid20.open_dataset,
    "n-baiot": n_baiot.open_dataset,
}


def find_source(data: Any, options: DataOptions) -> Source:
    """Open a known data set or the user's data. A known name shadows a path; './name' does not."""
    if isinstance(data, list | tuple) and len(data) == 1 and isinstance(data[0], str):
        data = data[0]
    name = data.lower() if isinstance(data, str) else None
    if options.device and name != "n-baiot":
        raise InputError("--device chooses among the devices of n-baiot. Omit it for other data.")
    if name in KNOWN_DATASETS:
        source = KNOWN_DATASETS[name](options)
    elif name is not None and not {".", "/", "\\", "~"} & set(name) and not Path(data).exists():
        raise InputError(
            f"{data!r} is not a path or a data set. {did_you_mean(data, KNOWN_DATASETS)}"
        )
    else:
        source = open_source(data, options.decimal, options.normal)
    if options.test is None or (isinstance(options.test, list | tuple) and not options.test):
        return source
    test = open_source(options.test, options.decimal)
    fractions = source.fractions if source.tests else None
    notes = [*source.notes, *test.notes]
    return replace(source, tests={"test": test.readers}, fractions=fractions, notes=notes)
