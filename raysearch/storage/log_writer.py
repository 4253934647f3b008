"""Commit log lines durably, each after the checkpoints that it names."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from raysearch.atomic_write import sync_directory, translate_write_errors

MAX_QUEUED_COMMITS = 64
SYNC_THREAD_COUNT = 16
"""Concurrent syncs share one flush of the disk, which takes milliseconds."""


class Commit(NamedTuple):
    line: bytes
    new_paths: Sequence[Path] = ()
    """Written but not synced. Until the line is committed, a resume removes them."""
    obsolete_paths: Sequence[Path] = ()


class LogWriter:
    """A line is committed once its newline is on disk. Lines are committed in order."""

    def __init__(self, path: Path, committed_size: int) -> None:
        self._path, self._committed_size = path, committed_size
        self._queue: deque[Commit] = deque()
        self._futures: deque[Future] = deque()
        self._executor: ThreadPoolExecutor | None = None
        self._sync_pool: ThreadPoolExecutor | None = None

    def append(self, commit: Commit) -> None:
        """Raise `RunError` if this commit has failed or, in the background, an earlier one."""
        self._queue.append(commit)
        if not self._executor:
            self._write_queued()
            return
        self._futures.append(self._executor.submit(self._write_queued))
        while self._futures and (
            self._futures[0].done() or len(self._futures) > MAX_QUEUED_COMMITS
        ):
            self._futures.popleft().result()

    @contextmanager
    def write_in_background(self) -> Iterator[None]:
        """Make `append` return without waiting for the disk, until the block ends."""
        try:
            with (
                ThreadPoolExecutor(SYNC_THREAD_COUNT) as self._sync_pool,
                ThreadPoolExecutor(1) as self._executor,
            ):
                yield
        finally:
            self._executor = self._sync_pool = None
        self._write_queued()  # What a failed write has left.

    def _write_queued(self) -> None:
        """Commit everything that is queued with one sync of the log."""
        if not (commits := [*self._queue.copy()]):
            return
        content = b"".join(commit.line for commit in commits)
        with translate_write_errors(self._path):
            if new_paths := [path for commit in commits for path in commit.new_paths]:
                list((self._sync_pool.map if self._sync_pool else map)(_sync_file, new_paths))
                sync_directory(new_paths[0].parent)
            with self._path.open("ab") as file:
                file.truncate(self._committed_size)  # Drops what an interrupted write has left.
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        self._committed_size += len(content)
        for _ in commits:
            for path in self._queue.popleft().obsolete_paths:
                path.unlink(missing_ok=True)


def _sync_file(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file.fileno())
