import os
import stat

import pytest

from raysearch import RunError
from raysearch.storage.log_writer import Commit, LogWriter


def test_line_follows_its_synced_checkpoint_and_precedes_the_removal(tmp_path, monkeypatch):
    log, new, old = (tmp_path / name for name in ("log", "new", "old"))
    for path in (log, new, old):
        path.touch()
    names, syncs = {path.stat().st_ino: path.name for path in (log, new)}, []

    def record_sync(descriptor):
        status = os.fstat(descriptor)
        name = "directory" if stat.S_ISDIR(status.st_mode) else names[status.st_ino]
        syncs.append((name, log.read_bytes(), old.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    LogWriter(log, 0).append(Commit(b"line\n", [new], [old]))
    assert syncs == [("new", b"", True), ("directory", b"", True), ("log", b"line\n", True)]
    assert not old.exists()


def test_background_writes_keep_their_order_and_replace_a_partial_line(tmp_path):
    (log := tmp_path / "log").write_bytes(b"first\npartial")
    writer, lines = LogWriter(log, 6), [b"%d\n" % number for number in range(300)]
    with writer.write_in_background():
        for line in lines:
            writer.append(Commit(line))
    assert log.read_bytes() == b"".join([b"first\n", *lines])


def test_failed_background_write_is_raised_and_no_later_line_is_committed(tmp_path):
    (log := tmp_path / "log").touch()
    writer = LogWriter(log, 0)

    def append_lines():
        with writer.write_in_background():
            writer.append(Commit(b"first\n", [tmp_path / "missing"]))
            writer.append(Commit(b"second\n"))

    with pytest.raises(RunError, match="Cannot write"):
        append_lines()
    assert log.read_bytes() == b""
