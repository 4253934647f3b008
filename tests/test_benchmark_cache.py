from benchmarks.cache import create_cache_directory


def test_cache_directory_changes_with_the_source_and_not_with_bytecode(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "experiment.py").write_text("EPOCHS = 1")
    first = create_cache_directory(tmp_path / "runs", source)
    assert first.is_dir()
    (source / "experiment.pyc").write_bytes(b"compiled")
    assert create_cache_directory(tmp_path / "runs", source) == first
    (source / "experiment.py").write_text("EPOCHS = 2")
    assert create_cache_directory(tmp_path / "runs", source) != first
