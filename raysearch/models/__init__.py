"""The model families, and the training loop that they share."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from raysearch.errors import InputError, did_you_mean
from raysearch.families import FAMILIES

if TYPE_CHECKING:
    from raysearch.models.base import Family


def get_family(name: str) -> "Family":
    if name not in FAMILIES:
        raise InputError(f"There is no model {name!r}. {did_you_mean(name, FAMILIES)}")
    return cast("Family", import_module(f"{__name__}.{FAMILIES[name].module}"))
