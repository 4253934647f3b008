"""Song's autoencoder: trained on normal rows, it scores a row by its reconstruction error."""

from raysearch.models.autoencoder.config import AutoencoderConfig
from raysearch.models.autoencoder.pack import AutoencoderPack
from raysearch.models.autoencoder.scorer import create_scorer as create_scorer

CONFIG = AutoencoderConfig
SUPERVISED = False
create_pack = AutoencoderPack
