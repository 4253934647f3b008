"""N-BaIoT, one device at a time, in the UCI or the Kaggle layout."""

import re
from pathlib import Path

from raysearch.data.datasets.download import get_dataset_directory
from raysearch.data.formats import open_file
from raysearch.data.sources import Source, list_table_files, strip_compression
from raysearch.errors import InputError
from raysearch.options import DataOptions

# UCI's directory names. Kaggle numbers the devices in this order, from 1.
DEVICES = (
    "Danmini_Doorbell",
    "Ecobee_Thermostat",
    "Ennio_Doorbell",
    "Philips_B120N10_Baby_Monitor",
    "Provision_PT_737E_Security_Camera",
    "Provision_PT_838_Security_Camera",
    "Samsung_SNH_1011_N_Webcam",
    "SimpleHome_XCS7_1002_WHT_Security_Camera",
    "SimpleHome_XCS7_1003_WHT_Security_Camera",
)
_BOTNETS = ("gafgyt", "mirai")
_URL = "https://archive.ics.uci.edu/dataset/442"


def open_dataset(options: DataOptions) -> Source:
    directory = get_dataset_directory("n-baiot", options)
    files: dict[str, dict[str, Path]] = {}
    for path in list_table_files(directory):
        if identity := _parse_path(path.relative_to(directory)):
            device, label = identity
            files.setdefault(device, {})[label] = path
    if not files:
        raise InputError(
            f"n-baiot needs its CSV files in {directory}. Download them from {_URL}, and unpack "
            "each RAR file into a directory of its name."
        )
    device = _select_device(options.device, [name for name in DEVICES if name in files], directory)
    labels = sorted(files[device])
    if "benign" not in labels or len(labels) == 1:
        raise InputError(
            f"{device} needs its benign file and its attack files in {directory}. "
            "Unpack each RAR file into a directory of its name."
        )
    return Source(
        f"n-baiot {device}",
        [open_file(files[device][label], options.decimal, label) for label in labels],
        fractions=(0.8, 0.1, 0.1),
        families={botnet: [t for t in labels if t.startswith(botnet)] for botnet in _BOTNETS},
        credit="N-BaIoT: Meidan et al., 2018. CC BY 4.0.",
    )


def _parse_path(path: Path) -> tuple[str, str] | None:
    """Return a file's (device, file label), such as ('Ennio_Doorbell', 'gafgyt.udp')."""
    name, botnet = strip_compression(path).as_posix(), "|".join(_BOTNETS)
    if kaggle := re.search(rf"(?:^|/)([1-9])\.(benign|(?:{botnet})\.\w+)\.csv$", name):
        return DEVICES[int(kaggle[1]) - 1], kaggle[2]
    uci = re.search(rf"(\w+)/(?:benign_traffic|({botnet})_attacks/(\w+))\.csv$", name)
    if uci and uci[1] in DEVICES:
        return uci[1], f"{uci[2]}.{uci[3]}" if uci[2] else "benign"
    return None


def _select_device(requested: str | None, available: list[str], directory: Path) -> str:
    numbers = {device: str(DEVICES.index(device) + 1) for device in available}
    if requested and len(requested) == 1 and requested.isdigit():
        matches = [device for device in available if numbers[device] == requested]
    else:
        matches = [d for d in available if _normalise_name(requested or "") in _normalise_name(d)]
    if len(matches) != 1:
        choices = ", ".join(f"{numbers[device]} ({device})" for device in matches or available)
        cause = f"{requested!r} matches no single device" if requested else "Several devices are"
        raise InputError(f"{cause} in {directory}. Pass --device {choices}.")
    return matches[0]


def _normalise_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
