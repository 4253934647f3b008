"""`Encoding.encode` as ONNX nodes."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from raysearch.data import Encoding, Schema, Table
from raysearch.data.formats.cell_parsing import MISSING_VALUES
from raysearch.data.preprocessing import MAX_MAGNITUDE
from raysearch.data.schema import PORT_RANGES, Feature
from raysearch.data.standardization import LINEAR_LIMIT, Standardizer
from raysearch.detector.onnx_export.graph import (
    Value,
    compute_log1p,
    concatenate_columns,
    interpolate,
)


class InputEncoder:
    """Encodes the graph's `inputs`, which are one vector for each feature of `schema`."""

    def __init__(self, schema: Schema, inputs: Mapping[str, Value]) -> None:
        self._inputs = inputs
        self.numeric = [feature.name for feature in schema.features if feature.kind == "number"]
        self._one_hot = {
            f.name: (_match_ports if f.kind == "port" else _match_categories)(f, inputs[f.name])
            for f in schema.features
            if f.kind != "number"
        }

    @cached_property
    def numbers(self) -> Value:
        """(rows, numeric columns), unscaled."""
        return concatenate_columns([self._inputs[n].apply_along("Unsqueeze") for n in self.numeric])

    def encode_inputs(self, encoding: Encoding) -> Value:
        """Return (rows, inputs)."""
        numbers = [_scale_numbers(encoding, self.numbers)] if self.numeric else []
        return concatenate_columns(numbers + self.encode_binary_inputs(encoding))

    def encode_binary_inputs(self, encoding: Encoding) -> list[Value]:
        """Return the indicators and one-hot inputs as one matrix in a list, if there are any."""
        parts = []
        if columns := [i for i, s in enumerate(encoding.standardizers.values()) if s.has_missing]:
            parts.append(self.numbers.take(columns).test("IsNaN").cast(np.float32))
        for feature in encoding.one_hot:
            parts.append(matches := self._one_hot[feature.name])
            if encoding.input_columns.count(feature.name) > len(feature.categories):
                parts.append(matches.apply_along("ReduceSum").test("Less", 0.5).cast(np.float32))
        return [concatenate_columns(parts) * (encoding.binary_scales or 1)] if parts else []


def _match_ports(feature: Feature, ports: Value) -> Value:
    """(rows,) -> (rows, categories). A missing port is in no range."""
    starts = [*PORT_RANGES.values(), 1 << 16]
    ends = dict(zip(PORT_RANGES, starts[1:], strict=True))
    ports = ports.apply_along("Unsqueeze")
    is_above = ports.test("GreaterOrEqual", [PORT_RANGES[name] for name in feature.categories])
    is_below = ports.test("Less", [ends[name] for name in feature.categories])
    return is_above.test("And", is_below).cast(np.float32)


def _match_categories(feature: Feature, cells: Value) -> Value:
    """(rows,) -> (rows, categories). Each distinct text is matched once."""
    names = cells.graph.add_node("Unique", [cells], 3, sorted=0)
    distinct = Value(cells.graph, names[0], cells.dtype).apply_along("Unsqueeze")
    patterns = (_build_pattern(name, feature.case_sensitive) for name in feature.categories)
    matches = concatenate_columns([distinct.test("RegexFullMatch", pattern=p) for p in patterns])
    return matches.cast(np.float32).take(Value(cells.graph, names[2], np.dtype(np.int64)), 0)


def _build_pattern(category: str, case_sensitive: bool) -> str:
    """Return an RE2 pattern for the texts that `normalise_cell` maps to `category`."""

    def escape_text(text: str) -> str:
        return "".join(r"\s+" if c == " " else rf"\x{{{ord(c):x}}}" for c in text)

    body = escape_text(category) + r"([.,]0+)?" * bool(re.fullmatch(r"-?\d+", category))
    body = body or "|".join(map(escape_text, MISSING_VALUES))
    return rf"""\s*["']*(?{"" if case_sensitive and category else "i"}:{body})["']*\s*"""


def encode_numbers(encoding: Encoding, numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale (rows, numeric columns) outside the graph, to derive the graph's constants."""
    numeric_only = encoding.model_copy(update={"one_hot": (), "binary_scales": ()})
    return numeric_only.encode(Table(tuple(encoding.ranges), numbers, {}))[:, : numbers.shape[1]]


def _scale_numbers(encoding: Encoding, raw: Value) -> Value:
    scalers, values = encoding.ranges.values(), raw
    if any(s.ceiling is not None for s in scalers):
        is_binary, signs = np.array([s.ceiling == 0 for s in scalers]), values.test("Greater", 0)
        values = values.apply("Min", [s.ceiling or np.inf for s in scalers])
        values = values.replace_where(is_binary, signs.cast(np.float32))
    if encoding.scaling.startswith("log"):
        values = compute_log1p(values.apply("Abs")) * values.apply("Sign")
    if encoding.standardizers:
        scaled = _standardize([*encoding.standardizers.values()], values)
    else:
        scaled = (values - [s.low for s in scalers]) / [s.span for s in scalers]
        scaled = scaled.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    for special in (np.nan, np.inf, -np.inf):
        mask = raw.test("IsNaN") if np.isnan(special) else raw.test("Equal", special)
        replacements = encode_numbers(encoding, np.full((1, len(scalers)), special, np.float32))
        scaled = scaled.replace_where(mask, replacements)
    return scaled


def _standardize(standardizers: Sequence[Standardizer], values: Value) -> Value:
    knots, values = [s.knots for s in standardizers], values.cast(np.float64)
    z = values - values.clip([k[0] for k in knots], [k[-1] for k in knots])
    z = z * [s.slope for s in standardizers]
    z = z + interpolate(values, knots, [s.levels for s in standardizers])
    magnitudes = z.apply("Abs").clip(0, np.finfo(np.float32).max)
    excess = compute_log1p((magnitudes - LINEAR_LIMIT).apply("Max", 0))
    return ((magnitudes.apply("Min", LINEAR_LIMIT) + excess) * z.apply("Sign")).cast(np.float32)
