"""The study, in optuna-dashboard."""

import json
import re
import shlex
import socket
import subprocess
import sysconfig
import time
from html import unescape
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

STARTUP_TIMEOUT_SECONDS = 120


def fetch_json(server, url):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        try:
            with build_opener(ProxyHandler({})).open(url) as response:
                return json.load(response)
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def test_dashboard_command_in_report_opens_study(demo_search):
    pytest.importorskip("optuna_dashboard")
    page = (demo_search.path / "report.html").read_text(encoding="utf-8")
    page_command = re.search("optuna-dashboard [^<]*", re.sub("</?span>", "", page))[0]
    program, *arguments = shlex.split(unescape(page_command))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [Path(sysconfig.get_path("scripts"), program), *arguments, "--port", str(port)]

    with subprocess.Popen(command) as server:
        try:
            (study,) = fetch_json(server, f"http://127.0.0.1:{port}/api/studies")["study_summaries"]
            detail = fetch_json(server, f"http://127.0.0.1:{port}/api/studies/{study['study_id']}")
        finally:
            server.kill()

    assert len(detail["trials"]) == demo_search.summary["cost"]["trials"]
    assert {trial["state"] for trial in detail["trials"]} == {"Complete", "Pruned"}
