"""UNSW-NB15's official training and testing sets."""

from dataclasses import replace

from raysearch.data.datasets.download import Mirror, find_file, get_dataset_directory
from raysearch.data.formats import open_file
from raysearch.data.formats.text import count_lines
from raysearch.data.sources import Source
from raysearch.options import DataOptions

MIRROR = Mirror(
    "https://raw.githubusercontent.com/Nir-J/ML-Projects/"
    "44bbd02b9e70f74dd915218d5eb702f125341ffc/UNSW-Network_Packet_Classification/",
    {
        "UNSW_NB15_training-set.csv": (
            "bec7dd5ec88dc2a0ccc7a07879d338395ed7421750f675fd0339e07dfe0648fa"
        ),
        "UNSW_NB15_testing-set.csv": (
            "734fe6642edf758f7c94d7d9149426b49d202fe8e7bf0bef47392489c3c0a559"
        ),
    },
)


def open_dataset(options: DataOptions) -> Source:
    directory, files = get_dataset_directory("unsw-nb15", options), list(MIRROR.sha256)
    paths = [path for name in files if (path := find_file(directory, name))]
    paths = paths or MIRROR.fetch(files, directory)
    # Many mirrors swap the two names. The training set is the larger.
    ordered = sorted(paths, key=count_lines, reverse=True) if paths[1:] else paths
    train, *test = ([open_file(path)] for path in ordered)
    unsw = Source(
        "unsw-nb15",
        train,
        categories_from_all_rows=True,
        credit="UNSW-NB15: Moustafa and Slay, 2015. For academic use.",
    )
    if not test:
        note = f"Only {paths[0].name} is present, so this is a re-split, not the official split."
        return replace(unsw, notes=[note])
    swapped = ["The two files' names are swapped: the larger one is the training set."]
    return replace(unsw, tests={"test": test[0]}, notes=swapped if ordered != paths else [])
