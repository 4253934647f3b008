"""A run directory: its lock, its log and its checkpoints."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

import safetensors
from filelock import FileLock, Timeout

from raysearch.atomic_write import sync_directory, translate_write_errors, write_atomically
from raysearch.errors import InputError, RunError
from raysearch.models.base import Config
from raysearch.storage.event_log import Event, PlanRecord, UpdateRecord, WorkerId
from raysearch.storage.log_reader import read_log
from raysearch.storage.log_writer import Commit, LogWriter
from raysearch.storage.optuna_export import serialize_studies
from raysearch.storage.overwrite_check import is_run_directory
from raysearch.storage.run_metadata import RunMetadata, read_metadata
from raysearch.storage.trials_table import serialize_trials_table
from raysearch.tuning.space_loader import load_space
from raysearch.tuning.trial import Plan, Trial, TrialUpdate, compute_checksum


class RunDirectory:
    """The constructor opens a run for reading. Write only through `open_for_writing`."""

    def __init__(self, path: Path, startup_seconds: float = 0) -> None:
        self.path, self.metadata = path, read_metadata(path)
        self.spaces = {model: load_space(s) for model, s in self.metadata.spaces.items()}
        self.space = next(iter(self.spaces.values()))
        """The first family's space."""
        self.state, size = read_log(path / "log.jsonl", self.spaces)
        self._writer = LogWriter(path / "log.jsonl", size)
        self.listeners: list[Callable[[Event], None]] = []
        """Each is called with every event, once `state` has it."""
        self._start_time = time.monotonic() - self.state.seconds - startup_seconds

    @classmethod
    @contextmanager
    def open_for_writing(
        cls, path: Path, metadata: RunMetadata, startup_seconds: float = 0
    ) -> Iterator[Self]:
        """Create or resume the run at `path`, holding its lock.

        `startup_seconds` is the time that the call has already used, and counts as wall time.
        """
        is_resumed = is_run_directory(path)
        if path.is_file() or (not is_resumed and any(path.glob("[!.]*"))):
            raise InputError(f"{path} is neither a run nor empty. Choose another --out.")
        try:
            path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(f"Another process is writing {path}. Wait, or stop it.") from None
        except OSError as error:
            raise InputError(f"Cannot create the directory {path}: {error.strerror}.") from None
        with lock:
            if is_resumed:
                metadata = metadata.resume_from(read_metadata(path), path)
            write_atomically(path / "run.json", metadata.model_dump_json(indent=2).encode())
            with translate_write_errors(path):
                (path / "trials").mkdir(exist_ok=True)
                (path / "log.jsonl").touch()
                sync_directory(path)
            run = cls(path, startup_seconds)
            run._reset_damaged_trials()
            run._remove_stale_checkpoints()
            yield run

    @property
    def elapsed_seconds(self) -> float:
        """The run's wall time, including earlier calls."""
        return time.monotonic() - self._start_time

    def commit_in_background(self) -> AbstractContextManager[None]:
        """Inside the block, recording does not wait for the disk."""
        return self._writer.write_in_background()

    def record_plan(self, plan: Plan, observed_count: int, concurrency: int) -> None:
        pruned_paths = [self._get_checkpoint_path(self.state.trials[n]) for n in plan.prune]
        record = PlanRecord.from_plan(plan, observed_count, concurrency)
        self._append_event(obsolete_paths=pruned_paths, plan=record)

    def record_updates(
        self, updates: Sequence[TrialUpdate], worker: WorkerId, task_seconds: float = 0
    ) -> None:
        """Write the new checkpoints, commit them with one log line, then remove the old ones."""
        trials = [self.state.trials[update.trial] for update in updates]
        new_paths, old_paths = [], [self._get_checkpoint_path(t) for t in trials if t.epoch]
        records = [UpdateRecord.model_validate(update, from_attributes=True) for update in updates]
        for trial, update in zip(trials, updates, strict=True):
            if update.state:
                path = self._get_checkpoint_path(trial, update.curve["epoch"][-1])
                with translate_write_errors(path):
                    path.write_bytes(update.state)
                new_paths.append(path)
        fields = {"trained": records, "worker": worker, "task_seconds": round(task_seconds, 3)}
        self._append_event(new_paths, old_paths, **fields)

    def record_failure(self, trial: Trial, reason: str) -> None:
        paths = [self._get_checkpoint_path(trial)]
        self._append_event(obsolete_paths=paths, failed={trial.number: reason})

    def record_elapsed_time(self) -> None:
        self._append_event()

    def write_tables(self, best_configs: Mapping[str, Config | None] | None = None) -> None:
        """Write trials.parquet and study.journal. They need only the log, not a finished run."""
        if trials := self.state.trials:
            table = serialize_trials_table(self.state, self.metadata)
            write_atomically(self.path / "trials.parquet", table)
            studies = serialize_studies(trials, self.spaces, best_configs or {})
            write_atomically(self.path / "study.journal", studies)

    def read_checkpoint(self, trial: Trial, verify: bool = True) -> bytes:
        """Return the trial's latest checkpoint, or no bytes if it has not trained yet.

        Without `verify`, the caller must compare it with `state.checksums`.
        """
        if not trial.epoch:
            return b""
        if content := self._read_intact_checkpoint(trial, verify):
            return content
        raise RunError(
            f"{self._get_checkpoint_path(trial)} is missing or damaged. Run the same command with "
            f"--out {self.path} to train trial {trial.number} again."
        )

    def _read_intact_checkpoint(self, trial: Trial, verify: bool = True) -> bytes | None:
        """Return None if the checkpoint is missing or damaged."""
        try:
            content = self._get_checkpoint_path(trial).read_bytes()
            if checksum := self.state.checksums[trial.number]:
                return None if verify and compute_checksum(content) != checksum else content
            safetensors.deserialize(content)  # Without a checksum, check at least the structure.
        except FileNotFoundError, safetensors.SafetensorError:
            return None
        return content

    def _reset_damaged_trials(self) -> None:
        usable = [trial for trial in self.state.trials if trial.is_usable]
        if damaged := [trial.number for trial in usable if not self._read_intact_checkpoint(trial)]:
            self._append_event(reset=damaged)

    def _get_checkpoint_path(self, trial: Trial, epoch: int | None = None) -> Path:
        return Path(f"{self.path}/trials/{trial.number}-{epoch or trial.epoch}.safetensors")

    def _append_event(
        self, new_paths: Sequence[Path] = (), obsolete_paths: Sequence[Path] = (), **fields: Any
    ) -> None:
        event = Event(seconds=round(self.elapsed_seconds, 2), **fields)
        line = event.model_dump_json(exclude_defaults=True).encode() + b"\n"
        self._writer.append(Commit(line, new_paths, obsolete_paths))
        self.state.apply_event(event)
        for listener in self.listeners:
            listener(event)

    def _remove_stale_checkpoints(self) -> None:
        """Remove the checkpoints that a killed process did not log, or did not remove."""
        live_paths = {self._get_checkpoint_path(t) for t in self.state.trials if t.is_usable}
        for path in set((self.path / "trials").glob("*.safetensors*")) - live_paths:
            path.unlink()


def create_run_directory(command_name: str, data_name: str) -> Path:
    """Create a new directory in runs/, named after the data, the command and the time."""
    slug = re.sub(r"[^\w.]+", "-", data_name).strip("-.")[:40]
    stem = f"{slug}-{command_name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}").absolute()
        with translate_write_errors(path), suppress(FileExistsError):
            path.mkdir(parents=True)  # Of two runs that start in one second, only one succeeds.
            break
    return path
