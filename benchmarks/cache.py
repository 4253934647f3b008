"""Directories for cached runs, keyed by the version of the code that produces them."""

import hashlib
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
SOURCE_SUFFIXES = {".py", ".toml", ".txt", ".yaml"}


def create_cache_directory(root: Path, *sources: str | Path) -> Path:
    """Return the subdirectory of `root` for this version of raysearch, `sources` and the libraries.

    `sources` are the files or directories of the measuring code, relative to the repository.
    """
    digest = hashlib.sha256()
    for source in (REPOSITORY / name for name in ("constraints.txt", "raysearch", *sources)):
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.suffix in SOURCE_SUFFIXES:
                digest.update(f"{path.relative_to(source.parent)}\0".encode() + path.read_bytes())
    (directory := root / digest.hexdigest()[:12]).mkdir(parents=True, exist_ok=True)
    return directory
