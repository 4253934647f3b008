"""IoTID20, as Song et al. 2021 prepare it in their section 3.2."""

from raysearch.data.datasets.download import find_file, get_dataset_directory
from raysearch.data.formats import open_file
from raysearch.data.schema import Feature
from raysearch.data.sources import Source
from raysearch.errors import InputError
from raysearch.options import DataOptions

FILE = "IoT Network Intrusion Dataset.csv"
_URL = "https://sites.google.com/view/iot-network-intrusion-dataset/home"


def open_dataset(options: DataOptions) -> Source:
    directory = get_dataset_directory("iotid20", options)
    if not (path := find_file(directory, FILE)):
        raise InputError(f"iotid20 needs {FILE!r} in {directory}. Download it from {_URL}")
    # Ports, identifiers, addresses and times are inferred, as for any other data.
    return Source(
        "iotid20",
        [open_file(path, options.decimal)],
        fractions=(0.8, 0.1, 0.1),
        features=[Feature(name="Protocol", kind="category", categories=("0", "6", "17"))],
        drop_non_finite=True,
        credit="IoTID20: Ullah and Mahmoud, 2020. For academic use.",
    )
