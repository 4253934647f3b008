"""The commands of docs/tutorial.md, with its pipe in a real shell and through a log rotation."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
TIMEOUT_SECONDS = 120


def wait_for_alerts(path, uids):
    """Return the alerts in `path` by uid, once they include `uids`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        alerts = {alert["uid"]: alert for alert in map(json.loads, lines)}
        if set(uids) <= set(alerts) or time.monotonic() > deadline:
            return alerts
        time.sleep(0.05)


def test_zeek_logs_become_json_alerts(
    generate_connections, format_zeek_log, skip_reports, run_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["week-1", "week-2", "current"]):
        Path("logs", name).mkdir(parents=True)
        log = format_zeek_log(generate_connections(seed, 4000).drop(columns="label"))
        if name != "current":
            Path("logs", name, "conn.log.gz").write_bytes(gzip.compress(log.encode()))
    text = TUTORIAL.read_text()
    *commands, pipe = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    assert [command.split()[1] for command in commands] == [
        "inspect",
        "search",
        "predict",
        "calibrate",
    ]
    with skip_reports():
        for command in commands:
            budget = " --trials 2 --seeds 1 --epochs 4" * ("search" in command.split())
            assert run_cli(*shlex.split(command + budget)[1:])[0] == 0, command

    log_path, rotations = (
        Path("logs/current/conn.log"),
        [generate_connections(s, 300, 0.1) for s in (3, 4)],
    )
    script = f'raysearch() {{ {shlex.quote(sys.executable)} -m raysearch "$@"; }}; {pipe}'
    process = subprocess.Popen(["bash", "-c", script], start_new_session=True)
    try:
        for rows in rotations:
            log_path.write_text(format_zeek_log(rows.drop(columns="label")))
            uploads = rows.query("label == 'exfiltration'")["uid"]
            alerts = wait_for_alerts(Path("alerts.jsonl"), uploads)
            assert {alerts[uid]["cause_1"] for uid in uploads} == {"orig_bytes"}
            log_path.rename(log_path.with_suffix(".old"))
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert sum(alert["id.orig_h"] != "10.6.6.6" for alert in alerts.values()) < 20
    example = json.loads(re.search(r"```json\n(.*)", text)[1])
    assert {name: type(value) for name, value in example.items()}.items() <= {
        (name, type(value)) for alert in alerts.values() for name, value in alert.items()
    }
