"""The raw score of a network, a Gaussian or centroids as ONNX nodes."""

import numpy as np

from raysearch.detector.ensemble import GAUSSIAN, NEIGHBOURS, ModelGroup
from raysearch.detector.network import Network
from raysearch.detector.onnx_export.graph import Value
from raysearch.engine.activations import NEGATIVE_SLOPE
from raysearch.models.base import Tensors


def score_model(group: ModelGroup, model_index: int, x: Value) -> Value:
    """(rows, inputs) -> (rows, 1)."""
    model = group.models[model_index]
    if group.metadata.model == GAUSSIAN:
        return _compute_mean_square(_whiten(model, x))
    if group.metadata.model == NEIGHBOURS:
        centroids = model["centroids"].numpy()
        similarity = x @ centroids.T - np.square(centroids).sum(1) / 2
        nearest = similarity.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        return _compute_mean_square(x.graph.add_constant(centroids, x.dtype).take(nearest, 0) - x)
    network = Network.from_group(group, model_index)
    logits = _compute_logits(network, x)
    if network.is_classifier:
        attack_logits = logits.take(np.arange(1, len(network.layers[-1][1])))
        return attack_logits.apply_along("ReduceLogSumExp") - logits.take([0])
    residual = (logits.apply("Sigmoid") if network.has_sigmoid_output else logits) - x
    (score_name,) = group.metadata.config["score"]
    return {
        "mse": lambda: _compute_mean_square(residual),
        "whitened": lambda: _compute_mean_square(_whiten(model, residual)),
        "mae": lambda: residual.apply("Abs").apply_along("ReduceMean"),
        "cross_entropy": lambda: (logits.apply("Softplus") - logits * x.clip(0, 1)).apply_along(
            "ReduceMean"
        ),
    }[score_name]()


def _compute_logits(network: Network, x: Value) -> Value:
    for index, (weight, bias) in enumerate(network.layers):
        if index and network.activation == "leaky_relu":
            x = x.apply("LeakyRelu", alpha=NEGATIVE_SLOPE)
        elif index:
            x = x.apply("Clip", 0, 6) if network.activation == "relu6" else x.apply("Relu")
        x = x @ weight.numpy().T + bias.numpy()
    return x


def _whiten(model: Tensors, x: Value) -> Value:
    return x @ model["matrix"].numpy().T + model["offset"].numpy().T


def _compute_mean_square(x: Value) -> Value:
    return (x * x).apply_along("ReduceMean")
