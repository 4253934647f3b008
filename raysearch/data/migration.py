"""Recover the column roles of a run that stored only its `DataReport`."""

import ast
import re

from raysearch.data.metadata import DataReport
from raysearch.data.schema import PORT_RANGES, ColumnRoles, Feature, Labelling
from raysearch.options import DataOptions


def recover_roles(report: DataReport, options: DataOptions) -> ColumnRoles:
    """The texts compared here are those that version 1 wrote, and never change."""
    features, labels, excluded, normal = [], [], {}, [text.casefold() for text in options.normal]
    column = type_column = None
    for name, role, reason in ((c.name, c.role, c.reason) for c in report.columns):
        if role == "label" or reason == "looks like a second label":
            labels.append(name)
            type_column = name if reason == "attack types" else type_column
            if reason.startswith("normal is "):
                quoted = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", reason)
                column, normal = name, list(map(ast.literal_eval, quoted))
        elif role == "left out":
            excluded[name] = reason
        else:
            categories = tuple(PORT_RANGES) if role == "port" else ()
            is_cased = role == "category" and name.lower() in ("history", "flgs")
            features.append(
                Feature(name=name, kind=role, categories=categories, case_sensitive=is_cased)
            )
    by_file_name = any("each file's name is the label" in note for note in report.notes)
    labelling = Labelling(
        column=column,
        normal=normal,
        type_column=type_column,
        by_file_name=by_file_name,
        literal=True,
    )
    return ColumnRoles(
        features=features, labels=labels, excluded=excluded, labelling=labelling, version=1
    )
