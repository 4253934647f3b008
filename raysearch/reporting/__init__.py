"""The HTML report of a run or a comparison, and its figures."""

import shlex
import sys
from pathlib import Path

REPORT_FILE_NAME = "report.html"


def try_write_report(path: Path) -> None:
    """Write the report of a finished run. A failure is printed, so that the run still succeeds."""
    try:
        from raysearch.reporting.page import write_report

        write_report([path])
    except Exception as error:
        print(
            f"The results are saved, but their report failed ({type(error).__name__}: {error}). "
            f"To try again: raysearch report {shlex.quote(str(path))}",
            file=sys.stderr,
        )
