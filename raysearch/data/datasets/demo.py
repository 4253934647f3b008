"""Generated flows, whose numeric columns are driven by a known number of factors."""

import numpy as np
from numpy.typing import NDArray

from raysearch.data.formats import InMemoryReader
from raysearch.data.sources import Source
from raysearch.options import DataOptions

DEMO_LATENT_SIZE = 6

_ROW_COUNTS = {"normal": 9000, "flood": 1000, "scan": 900, "exfiltration": 600, "mimicry": 500}
_NUMERIC_COLUMNS = [
    f"{direction}_{measure}"
    for direction in ("fwd", "bwd")
    for measure in (
        *("packets", "bytes", "rate", "size_mean", "size_std", "size_max"),
        *("gap_mean", "gap_std", "gap_max", "window", "header_bytes", "active"),
    )
]
_SERVICES = np.array(["dns", "ntp", "http", "https", "ssh"])  # the first two run over UDP
_NOISE_STD = 0.1


def open_dataset(_: DataOptions) -> Source:
    return Source(
        "demo",
        [InMemoryReader("generated flows", generate_flows())],
        generated=True,
        credit=f"These flows are generated, from {DEMO_LATENT_SIZE} hidden factors.",
    )


def generate_flows() -> dict[str, NDArray]:
    """Return the same columns on every call. A run's seed changes only the split."""
    rng = np.random.default_rng(2021)
    label = rng.permutation(np.repeat(list(_ROW_COUNTS), list(_ROW_COUNTS.values())))
    factors = rng.normal(size=(len(label), DEMO_LATENT_SIZE))
    # Orthogonal loadings give every factor the same weight, so that none is redundant.
    loadings = np.linalg.qr(rng.normal(size=(len(_NUMERIC_COLUMNS), DEMO_LATENT_SIZE)))[0].T * 2
    levels = factors @ loadings + rng.normal(0, _NOISE_STD, (len(label), len(_NUMERIC_COLUMNS)))

    def perturb(attack: str, columns: slice, shift: float, std: float) -> None:
        rows = label == attack
        levels[rows, columns] += rng.normal(shift, std, levels[rows, columns].shape)

    # Attacks break the correlations between columns, by decreasing amounts.
    perturb("flood", slice(0, 3), 3.0, 0.8)
    perturb("scan", slice(12, 18), -0.9, 0.5)
    perturb("exfiltration", slice(1, 6, 2), 0.7, 0.4)
    perturb("mimicry", slice(None), 0.0, 0.08)

    # The categories follow the factors, so they add no dimension of their own.
    service = np.digitize(factors[:, 0], [-1.0, -0.7, 0.0, 1.3])
    state = np.where(factors[:, 1] > 1.3, "reset", "closed").astype(object)
    state[(label == "scan") & (rng.random(len(label)) < 0.4)] = "rejected"
    scales = 10 ** rng.uniform(1, 3, len(_NUMERIC_COLUMNS))
    measures = np.round(scales * np.exp(levels / 5), 3)
    return {
        "protocol": np.where(service < 2, "udp", "tcp"),
        "service": _SERVICES[service],
        "state": state,
        **dict(zip(_NUMERIC_COLUMNS, measures.T, strict=True)),
        "label": label,
    }
