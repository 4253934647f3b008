import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from raysearch.data.datasets.download import Mirror
from raysearch.errors import InputError

CONTENT = b"a,b\n1,2\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(write_file, monkeypatch):
    """A loopback server with one file, 'Train+.txt'."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(
        SimpleHTTPRequestHandler, directory=write_file(CONTENT, "served/Train+.txt").parent
    )
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}/"
        yield server
        server.shutdown()


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_file_is_downloaded_once(server, tmp_path):
    mirror = Mirror(server.url, {"Train+.txt": SHA256})
    (path,) = mirror.fetch(["Train+.txt"], tmp_path / "cache")
    stop_server(server)
    assert path.read_bytes() == CONTENT
    assert mirror.fetch(["Train+.txt"], tmp_path / "cache") == [path]


@pytest.mark.parametrize(("name", "cause"), [("Train+.txt", "checksum"), ("Gone.txt", "404")])
def test_failed_download_names_the_cause_and_leaves_no_file(server, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        Mirror(server.url, {name: "0" * 64}).fetch([name], tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_offline_error_names_the_files_and_directory(server, tmp_path):
    stop_server(server)
    mirror = Mirror(server.url, dict.fromkeys(["Train+.txt", "Test+.txt"], SHA256))
    with pytest.raises(InputError, match="cannot be reached") as raised:
        mirror.fetch(list(mirror.sha256), tmp_path / "cache")
    assert f"Put Train+.txt and Test+.txt from {server.url} in {tmp_path}" in str(raised.value)
