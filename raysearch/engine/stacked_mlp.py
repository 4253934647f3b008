"""Many small multilayer perceptrons in one weight vector: the interface of both back ends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from raysearch.engine.activations import Activation
from raysearch.engine.device import Hardware
from raysearch.engine.kernels.elementwise import ElementwiseOp

LayerSizes = tuple[int, ...]
"""A network's widths, from its inputs to its outputs."""


def count_parameters(sizes: LayerSizes) -> int:
    return sum((input_count + 1) * output_count for input_count, output_count in pairwise(sizes))


class StackedMLP(ABC):
    """Networks of one depth. Every layer but the last has the activation.

    A member's weights are exchanged as one vector: each layer's (outputs, inputs) matrix, then
    its bias. Inputs and outputs are padded to the widest member. Padding needs no mask: a padded
    unit has zero weights, so its output is zero. The caller must keep its gradient zero too.

    In a tensor (groups, inputs, rows), each group goes to an equal run of consecutive members.
    """

    is_tiled = False
    """If so, the network is fastest on inputs whose rows are contiguous in memory."""
    gradient: Tensor
    """Has the layout of `weights`. A backward pass overwrites it."""

    def __init__(
        self,
        sizes: Sequence[LayerSizes],
        weights: Sequence[Tensor],
        activation: Activation,
        hardware: Hardware,
        indices: Tensor,
        element_count: int,
    ) -> None:
        """`indices` has the index in the layout of each element of the concatenated `weights`."""
        self.member_count, self.hardware, self.device = len(sizes), hardware, hardware.device
        self.member_sizes, self.activation = sizes, activation
        self.parameter_counts = [count_parameters(member_sizes) for member_sizes in sizes]
        self._indices, self._element_count = indices, element_count
        self.weights = self.scatter(weights)
        """All members' fp32 weights, flat. Call `refresh_weights` after changing them."""

    def scatter(self, vectors: Sequence[Tensor]) -> Tensor:
        """Arrange the concatenation of `vectors`, one per member, in the layout of `weights`."""
        flat = torch.zeros(self._element_count, device=self.device)
        return flat.index_copy_(0, self._indices, torch.cat([*vectors]).to(self.device))

    def expand(self, values: Sequence[float], counts: Sequence[int] = ()) -> Tensor:
        """Like `scatter`, for `values` repeated `counts` times: by default, one per member."""
        repeats = torch.tensor(counts or self.parameter_counts, device=self.device)
        vector = torch.tensor(values, dtype=torch.float32, device=self.device)
        return self.scatter([vector.repeat_interleave(repeats, output_size=len(self._indices))])

    def gather(self, flat: Tensor) -> Tensor:
        """Copy a tensor with the layout of `weights` to (members, largest parameter count).

        Row m starts with member m's vector. Its remainder is arbitrary.
        """
        return flat.take(self._row_indices)

    def copy_weights(self, source: "StackedMLP") -> None:
        """Take the weights of a network that has the same members, in any layout."""
        if source is not self:
            self.weights.index_copy_(0, self._indices, source.weights.take(source._indices))
            self.refresh_weights()

    def refresh_weights(self) -> None:
        """Update the copies that are derived from `weights`."""
        return

    def select_inputs(self, x: Tensor) -> Tensor:
        """(n, inputs, rows) -> the inputs that `forward_backward` takes."""
        return x

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """(groups, inputs, rows) -> (members, outputs, rows), in the dtype of `x`.

        The next call with the same row count overwrites the result.
        """

    def compute_residual(self, x: Tensor, has_sigmoid_output: bool) -> Tensor:
        """Like `forward` for one group, but return the reconstruction of `x` minus `x`."""
        output = self.forward(x)
        return (output.sigmoid_() if has_sigmoid_output else output).sub_(x)

    @abstractmethod
    def backward(self, x: Tensor) -> None:
        """Compute `gradient`. The result of `forward(x)` must now hold the loss gradient."""

    @abstractmethod
    def forward_backward(self, x: Tensor, target: Tensor, loss_gradient: ElementwiseOp) -> None:
        """Run `forward` and `backward` for an elementwise loss.

        `loss_gradient` takes the last layer's matmul output, its bias, and `target`, which must
        be a fixed buffer of shape (groups, outputs, rows).
        """

    @abstractmethod
    def get_input_gradient(self, x: Tensor) -> Tensor:
        """Return (members, inputs, rows) after a backward pass, with `has_input_gradient`."""

    @cached_property
    def _row_indices(self) -> Tensor:
        counts = torch.tensor(self.parameter_counts, device=self.device)[:, None]
        is_valid = torch.arange(max(self.parameter_counts), device=self.device) < counts
        return self._indices.new_zeros(is_valid.shape).masked_scatter_(is_valid, self._indices)
