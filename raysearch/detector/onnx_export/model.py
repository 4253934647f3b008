"""Assemble a detector's graph, and write it."""

from collections.abc import Iterator
from functools import reduce
from importlib.metadata import version
from itertools import starmap
from operator import add
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from raysearch.atomic_write import open_output
from raysearch.detector.calibration import TailCalibration
from raysearch.detector.ensemble import BOOSTED_TREES, MIN_LOG_INPUT
from raysearch.detector.onnx_export.encoding import InputEncoder
from raysearch.detector.onnx_export.graph import Graph, Value, compute_log1p, interpolate
from raysearch.detector.onnx_export.scorers import score_model
from raysearch.detector.onnx_export.trees import score_trees
from raysearch.detector.serialization import DetectorState
from raysearch.errors import InputError

OPSETS = {"": 20, "ai.onnx.ml": 3}
"""The lowest versions that have every operator used."""
IR_VERSION = 9
_ROUNDING_MARGIN, _MIN_REPEATS = 2e-5, 3


def write_model(detector: DetectorState, path: Path) -> None:
    content = build_model(detector).SerializeToString()
    with open_output(path) as file:
        file.write(content)


def build_model(detector: DetectorState) -> ModelProto:
    graph = Graph()
    inputs = {
        f.name: Value(graph, f.name, np.dtype(object if f.kind == "category" else np.float32))
        for f in detector.schema.features
    }
    branches = _iter_branch_scores(detector, InputEncoder(detector.schema, inputs))
    score = next(branches).apply("Max", *branches).apply_along("Squeeze")
    attack = score.test("Greater", _widen_threshold(detector)).cast(np.int64)
    outputs = {"score": score, "attack": attack}
    for name, value in outputs.items():
        if name in inputs:
            raise InputError(
                f"The detector reads a column {name!r}, which is the name of an ONNX output. "
                f"Train it with --rename {name}=NEW."
            )
        graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
    input_types, output_types = ([*starmap(_describe_vector, v.items())] for v in (inputs, outputs))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "detector", input_types, output_types, graph.constants),
        opset_imports=[helper.make_opsetid(*item) for item in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="raysearch",
        producer_version=version("raysearch"),
    )
    helper.set_model_props(model, {"threshold": repr(detector.threshold)})
    return model


def _describe_vector(name: str, value: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(value.dtype), ["rows"]
    )


def _widen_threshold(detector: DetectorState) -> float:
    """A frequent normal row can score exactly the threshold, and rounding must not flip it."""
    threshold, scores = detector.threshold, detector.normal_scores
    margin = _ROUNDING_MARGIN * (1 + abs(threshold))
    if np.sum((scores > threshold - margin) & (scores <= threshold)) < _MIN_REPEATS:
        return threshold
    gap = scores[scores > threshold].min(initial=np.inf) - threshold
    return threshold + min(gap / 2, margin)


def _iter_branch_scores(detector: DetectorState, encoder: InputEncoder) -> Iterator[Value]:
    """Yield each branch's score (rows, 1) in float64."""
    encoded: dict[str, Value] = {}
    for branch in dict.fromkeys(group.metadata.branch for group in detector.groups):
        groups = [g for g in detector.groups if g.metadata.branch == branch and g.metadata.weight]
        total_weight, terms = sum(group.metadata.weight for group in groups), []
        for group in groups:
            metadata, key = group.metadata, group.encoding_key
            for index, model in enumerate(group.models):
                if metadata.model == BOOSTED_TREES:
                    raw = score_trees(model, metadata.encoding, encoder)
                else:
                    encoded[key] = encoded.get(key) or encoder.encode_inputs(metadata.encoding)
                    raw = score_model(group, index, encoded[key])
                raw = raw.cast(np.float64)
                raw = raw.apply("Max", MIN_LOG_INPUT).apply("Log") if metadata.use_log else raw
                weight = metadata.weight / total_weight / len(group.models)
                terms.append((raw - metadata.means[index]) * (weight / metadata.stds[index]))
        score, calibration = reduce(add, terms), detector.calibrations.get(branch)
        yield _calibrate_score(score, calibration) if calibration else score


def _calibrate_score(score: Value, calibration: TailCalibration) -> Value:
    tail = (score - calibration.knots[-1]).apply("Max", 0)
    tail = compute_log1p(tail / calibration.tail_scale) if calibration.tail_scale else tail
    return interpolate(score, [calibration.knots], [calibration.levels]) + tail
