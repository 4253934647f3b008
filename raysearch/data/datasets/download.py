"""Locate and download the files of known data sets."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from raysearch.errors import InputError
from raysearch.options import DataOptions, resolve_path

_TIMEOUT_SECONDS = 20  # without data from the server


def get_dataset_directory(name: str, options: DataOptions) -> Path:
    if root := options.data_dir or os.environ.get("RAYSEARCH_DATA"):
        return resolve_path(root) / name
    import pooch

    return Path(pooch.os_cache("raysearch")) / name


def find_file(directory: Path, name: str) -> Path | None:
    return next(filter(Path.is_file, (directory / name, directory / f"{name}.gz")), None)


@dataclass(frozen=True)
class Mirror:
    url: str
    sha256: dict[str, str]  # by file name

    def fetch(self, files: Sequence[str], directory: Path) -> list[Path]:
        """Return the paths of `files` in `directory`. Download and verify the missing ones."""
        for name in files:
            if not find_file(directory, name):
                try:
                    self._download(name, directory)
                except (OSError, ValueError) as error:
                    missing = " and ".join(file for file in files if not find_file(directory, file))
                    raise InputError(
                        f"Cannot download {name}: {_describe_error(error)}. Put {missing} from "
                        f"{self.url} in {directory}, or pass --data-dir."
                    ) from None
        return [path for name in files if (path := find_file(directory, name))]

    def _download(self, name: str, directory: Path) -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        directory.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {name} to {directory}", file=sys.stderr)
        downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)
        url = self.url + quote(name)
        pooch.retrieve(url, self.sha256[name], name, directory, downloader=downloader)


def _describe_error(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "its checksum is not the published one"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return error.strerror if isinstance(error.strerror, str) else "the server cannot be reached"
