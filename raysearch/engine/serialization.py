"""A trial's checkpoint as safetensors bytes."""

from collections.abc import Mapping
from typing import Literal

import safetensors.torch
from torch import Tensor


def serialize_checkpoint(model: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> bytes:
    """Serialize a trial's best `model` so far, and the `state` from which training resumes."""
    named = [(f"model.{name}", tensor) for name, tensor in model.items()]
    named += [(f"state.{name}", tensor) for name, tensor in state.items()]
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in named})


def deserialize_checkpoint(content: bytes, section: Literal["model", "state"]) -> dict[str, Tensor]:
    """Return one section's tensors. Empty `content` gives none."""
    tensors, prefix = safetensors.torch.load(content) if content else {}, f"{section}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
