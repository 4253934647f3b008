"""Hyperparameter search for network intrusion detectors.

>>> import raysearch
>>> result = raysearch.search("nsl-kdd")
>>> result.detector.predict("flows.csv")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raysearch.errors import InputError, RunError

if TYPE_CHECKING:
    from raysearch.api import (
        calibrate,
        compare,
        export,
        inspect,
        latent,
        predict,
        report,
        scan,
        search,
    )
    from raysearch.detector.detector import Detector
    from raysearch.estimator import DetectorSearch
    from raysearch.result import Result

__all__ = ["calibrate", "compare", "export", "inspect", "latent", "predict", "report", "scan"]
__all__ += ["Detector", "DetectorSearch", "InputError", "Result", "RunError", "search"]

_CLASS_MODULES = {
    "Detector": "detector.detector",
    "DetectorSearch": "estimator",
    "Result": "result",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that a worker or `--help` loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_CLASS_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
