import tarfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raysearch
from raysearch.cli import main

START_TIME, SECONDS_PER_ROW = 1_704_067_200, 43.2  # 2,000 rows a day
ATTACKER = "10.6.6.6"


def generate_connections(seed, row_count=2000, attack_fraction=0.0):
    """Rows of Zeek's conn.log. Bytes are 100 times the packets, except in exfiltration."""
    rng = np.random.default_rng(seed)
    fractions = [1 - attack_fraction, attack_fraction / 2, attack_fraction / 2]
    label = rng.choice(["normal", "exfiltration", "scan"], row_count, p=fractions)
    packets, is_scan = rng.integers(5, 50, row_count), label == "scan"
    sizes = (
        100 * packets * rng.uniform(0.95, 1.05, row_count) * (1 + 200 * (label == "exfiltration"))
    )
    duration = (packets / 10 + rng.random(row_count)).round(6)
    hosts = np.char.add("10.0.0.", rng.integers(1, 99, row_count).astype(str))
    return pd.DataFrame(
        {
            "ts": (START_TIME + SECONDS_PER_ROW * np.arange(row_count)).round(6),
            "uid": [f"C{seed}x{index}" for index in range(row_count)],
            "id.orig_h": np.where(label == "normal", hosts, ATTACKER),
            "id.orig_p": rng.integers(30_000, 65_000, row_count),
            "id.resp_h": "192.0.2.1",
            "id.resp_p": rng.choice([53, 443, 8080], row_count),
            "proto": rng.choice(["tcp", "udp"], row_count),
            "service": rng.choice(np.array(["dns", "ssl", None]), row_count),
            "duration": np.where(rng.random(row_count) < 0.1, np.nan, duration),
            "orig_bytes": sizes.astype(int),
            "conn_state": np.where(is_scan, "REJ", rng.choice(["SF"] * 4 + ["RSTO"], row_count)),
            "orig_pkts": packets,
            "orig_ip_bytes": 140 * packets,
            "label": label,
        }
    )


def format_zeek_log(rows):
    header = ["#separator \\x09", "#unset_field\t-", "#path\tconn", "\t".join(["#fields", *rows])]
    body = rows.to_csv(sep="\t", header=False, index=False, na_rep="-")
    return "\n".join([*header, body]) + "#close\t2024-01-02-00-00-00\n"


@pytest.fixture(scope="session", name="generate_connections")
def get_connection_generator():
    return generate_connections


@pytest.fixture(scope="session", name="format_zeek_log")
def get_zeek_formatter():
    return format_zeek_log


@pytest.fixture(scope="session")
def skip_reports(in_process_executor):
    """A context manager in which runs train in this process, and write no report."""

    @contextmanager
    def use_patches():
        with in_process_executor(), pytest.MonkeyPatch.context() as patch:
            patch.setattr("raysearch.workflows.run.try_write_report", str)
            yield

    return use_patches


@pytest.fixture(scope="session")
def two_branch_run(skip_reports, tmp_path_factory):
    data, out = generate_connections(0, 4000, 0.2), tmp_path_factory.mktemp("two_branch")
    with skip_reports():
        return raysearch.search(data, trials=3, seeds=1, epochs=6, out=out)


@pytest.fixture(scope="session")
def autoencoder_run(skip_reports, tmp_path_factory):
    parameters = {"width": 32, "latent": 8, "batch_size": 64, "scaling": "log-standard"}
    space = {"epochs": 20, "seeds": 1, "parameters": parameters | {"learning_rate": 0.005}}
    data, out = generate_connections(0, 4000, 0.1), tmp_path_factory.mktemp("autoencoder")
    with skip_reports():
        return raysearch.scan(data, space=space, out=out)


@pytest.fixture(scope="session")
def format1_directory(tmp_path_factory):
    """The runs of the first release, and new-flows.csv."""
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parents[1] / "storage/format1/runs.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def run_cli(capfd):
    """A function that returns a command's exit status, standard output and standard error."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return exit_info.value.code, *capfd.readouterr()

    return run_command
