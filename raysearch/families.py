"""The registry of model families: what options and reports need, without importing torch."""

from typing import NamedTuple


class FamilySpec(NamedTuple):
    module: str
    """The module in `raysearch.models` that implements the `Family` protocol."""
    display_name: str
    structure_parameters: tuple[str, ...]
    """The parameters that set the hidden layers. The heat map plots them against latent size."""


AUTO = "auto"
"""The `--model` that searches every family that the labels allow."""

FAMILIES = {
    "ae": FamilySpec("autoencoder", "autoencoder", ("depth", "width")),
    "icvae-dnn": FamilySpec("icvae_dnn", "ICVAE-DNN", ("hidden",)),
}
