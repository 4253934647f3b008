"""`predict RUN -`: every text format, malformed lines, rotation, and the ends of a pipe."""

import json
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from raysearch import InputError
from raysearch.data.formats import line_stream, open_stream


def format_arff(rows):
    attributes = "".join(f"@attribute {name} string\n" for name in rows)
    return f"@relation conn\n{attributes}@data\n" + rows.to_csv(header=False, index=False)


def format_json(rows):
    return "".join(f"{json.dumps(row.dropna().to_dict())}\n" for _, row in rows.iterrows())


@pytest.fixture
def formatters(format_zeek_log):
    return {
        "zeek": format_zeek_log,
        "json": format_json,
        "arff": format_arff,
        "csv": lambda rows: rows.to_csv(index=False, lineterminator="\r\n"),
        "semicolon": lambda rows: rows.to_csv(index=False, sep=";", decimal=",", quoting=1),
        "headerless": lambda rows: rows.to_csv(index=False, header=False),
    }


@pytest.fixture
def predict_stream(autoencoder_run, monkeypatch, tmp_path):
    """Score `text` from standard input, which arrives in reads of `read_size` bytes."""

    def predict_text(text, read_size=1 << 20):
        (path := tmp_path / "input").write_bytes(text.encode(errors="surrogateescape"))
        monkeypatch.setattr(line_stream, "MAX_BLOCK_BYTES", read_size)
        with path.open() as file, warnings.catch_warnings(record=True, action="always") as caught:
            monkeypatch.setattr(sys, "stdin", file)
            return autoencoder_run.detector.predict("-"), [str(w.message) for w in caught]

    return predict_text


@pytest.mark.parametrize("read_size", [61, 1 << 20])
@pytest.mark.parametrize("name", ["zeek", "json", "arff", "csv", "semicolon", "headerless"])
def test_rotated_log_with_malformed_lines_scores_as_its_rows_do(
    autoencoder_run, generate_connections, formatters, predict_stream, name, read_size
):
    rows = generate_connections(2, 12, 0.3)
    lines = (formatters[name](rows[:6]) + formatters[name](rows[6:])).splitlines(keepends=True)
    index = next(i for i, line in enumerate(lines) if "C2x9" in line)
    row = lines[index]
    lines[index:index] = [row[:40] + "\n", "\udcff\0garbage\n", row[:-9] + row]
    actual, messages = predict_stream("".join(lines), read_size)
    expected = autoencoder_run.detector.predict(rows)
    columns = ["score", "attack", "cause_1", "expected_1", "uid", "ts", "id.resp_p"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns])
    assert [m.split()[2] for m in messages] == [str(index + n) for n in (1, 2, 3)]
    assert actual.attrs["repairs"]["malformed lines skipped"] == 3


def test_zeek_fields_may_change_at_rotation(generate_connections, format_zeek_log, predict_stream):
    rows = generate_connections(2, 5)
    scores = predict_stream(format_zeek_log(rows) + format_zeek_log(rows.iloc[:, ::-1]))[0]["score"]
    assert scores[:5].tolist() == scores[5:].tolist()


def test_padded_row_is_read_before_the_input_ends():
    read_end, write_end = os.pipe()
    os.write(write_end, b" bytes, packets\n   80,  2\n")
    with ThreadPoolExecutor(1) as pool, os.fdopen(read_end), os.fdopen(write_end, "w"):
        reader = pool.submit(open_stream, line_stream.LineStream(read_end, print))
        assert reader.result(timeout=60).columns == ["bytes", "packets"]


def test_overlong_line_and_missing_last_newline(generate_connections, predict_stream):
    first, second = format_json(generate_connections(2, 2)).splitlines()
    predictions, (message,) = predict_stream(f'{first}\n{{"a":"{"x" * 3_000_000}"}}\n{second}')
    assert predictions["uid"].tolist() == ["C2x0", "C2x1"]
    assert message.startswith("Skipped line 2 of standard input")


def test_events_before_the_first_flow_are_skipped(generate_connections, predict_stream):
    flows = format_json(generate_connections(2, 3).assign(event_type="flow"))
    predictions, _ = predict_stream('{"event_type":"dns","rrname":"a"}\n' * 300 + flows, 500)
    assert predictions.attrs["repairs"] == {"events that are not flows skipped": 300}


def test_drift_is_reported_once_while_the_stream_runs(
    generate_connections, predict_stream, monkeypatch
):
    monkeypatch.setattr("raysearch.detector.stream.WINDOW_ROWS", 500)
    rows = generate_connections(2, 4000)
    rows.loc[1000:, "duration"] *= 3
    _, messages = predict_stream(rows.to_csv(index=False), 20_000)
    # The second is the summary's.
    assert sum("moved: 'duration'" in message for message in messages) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("\x1f\udc8b\x08\0\0", "Decompress it"), ("a,b\n1,2\n", "no column")],
)
def test_unusable_input_is_refused(predict_stream, text, message):
    with pytest.raises(InputError, match=f"standard input.* {message}"):
        predict_stream(text)


@pytest.fixture
def start_predict(autoencoder_run):
    processes = []

    def start_process(*arguments):
        command = [
            sys.executable,
            "-m",
            "raysearch",
            "predict",
            autoencoder_run.path,
            "-",
            *arguments,
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, **pipes, bufsize=0))
        return processes[-1]

    with ThreadPoolExecutor(1) as pool:
        yield start_process, lambda file: pool.submit(file.readline).result(timeout=120)
        for process in processes:
            process.kill()
            process.communicate()


def test_each_row_is_written_before_the_next_and_sigterm_gives_the_summary(
    generate_connections, start_predict
):
    start_process, read_line = start_predict
    process = start_process("--format", "jsonl")
    for index, line in enumerate(format_json(generate_connections(2, 3)).splitlines(keepends=True)):
        process.stdin.write(line.encode())
        assert json.loads(read_line(process.stdout))["uid"] == f"C2x{index}"
    process.stdin.write(b"oops\n")
    assert read_line(process.stderr).startswith(b"Skipped line 4")
    os.kill(process.pid, signal.SIGTERM)
    assert read_line(process.stderr).startswith(b"3 rows")
    assert process.wait(timeout=120) == 130


def test_closed_output_pipe_ends_quietly(generate_connections, start_predict):
    process = start_predict[0]()
    process.stdout.close()
    process.stdin.write(generate_connections(2, 3).to_csv(index=False).encode())
    assert (process.wait(timeout=120), process.stderr.read()) == (0, b"")
    process.stdout = None
