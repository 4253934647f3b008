"""Select the `StackedMLP` back end for the hardware."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from raysearch.engine.activations import Activation
from raysearch.engine.batched_mlp import BatchedMLP
from raysearch.engine.device import Hardware
from raysearch.engine.stacked_mlp import LayerSizes, StackedMLP, count_parameters

MAX_TILED_PARAMETERS = 150_000
"""A larger member's weights leave the L2 cache between tiles, so a BLAS library is faster."""


def create_network(
    sizes: Sequence[LayerSizes],
    weights: Sequence[Tensor],
    activation: Activation,
    hardware: Hardware,
    active_inputs: Tensor | None = None,
    has_input_gradient: bool = False,
) -> StackedMLP:
    """`active_inputs` indexes the inputs that `forward_backward` reads. The others must be zero
    in every training row, as most one-hot inputs are in normal traffic.
    """
    if hardware.precision != "fp32" or not _can_use_tiles(sizes, hardware):
        active_inputs = None if hardware.is_gpu else active_inputs
        return BatchedMLP(sizes, weights, activation, hardware, active_inputs)
    # Importing numba takes half a second.
    from raysearch.engine.tiled_mlp import TiledMLP

    return TiledMLP(sizes, weights, activation, hardware, active_inputs, has_input_gradient)


def create_scoring_network(network: StackedMLP) -> StackedMLP:
    """Return the fastest fp32 network with the members of `network`, which may be that itself."""
    if network.is_tiled or not _can_use_tiles(network.member_sizes, network.hardware):
        return network
    hardware = replace(network.hardware, precision="fp32")
    rows = zip(network.gather(network.weights), network.parameter_counts, strict=True)
    weights = [row[:count] for row, count in rows]
    return create_network(network.member_sizes, weights, network.activation, hardware)


def _can_use_tiles(sizes: Sequence[LayerSizes], hardware: Hardware) -> bool:
    return hardware.uses_numba and max(map(count_parameters, sizes)) <= MAX_TILED_PARAMETERS
