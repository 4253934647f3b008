"""Yang's ICVAE-DNN: a classifier that a conditional VAE initializes and oversamples for."""

from raysearch.models.icvae_dnn.classifier import create_scorer as create_scorer
from raysearch.models.icvae_dnn.config import IcvaeDnnConfig
from raysearch.models.icvae_dnn.pack import IcvaeDnnPack

CONFIG = IcvaeDnnConfig
SUPERVISED = True
create_pack = IcvaeDnnPack
