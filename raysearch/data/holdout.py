"""Resolve --holdout: the attack types that are excluded from training and validation."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from raysearch.data.inference.labels import NORMAL, classify_label, label_key
from raysearch.data.schema import Labelling
from raysearch.errors import InputError, did_you_mean


def resolve_holdout(
    names: Sequence[str], class_of_type: Mapping[str, str], labelling: Labelling, source_name: str
) -> dict[str, NDArray[np.bool_]]:
    """Return a mask over the types of `class_of_type` for each type or class in `names`."""
    attacks = [pair for pair in class_of_type.items() if pair[0] != NORMAL]
    choices = list(dict.fromkeys([pair[1] for pair in attacks] + [pair[0] for pair in attacks]))
    choice_by_key, masks = {label_key(choice): choice for choice in choices}, {}
    for name in names:
        if not attacks:
            raise InputError(f"--holdout is {name!r}, but {source_name} has no labelled attacks.")
        label = classify_label(name, labelling)
        key = label_key(name if label_key(name) in choice_by_key else label)
        if key == NORMAL or label_key(name) == NORMAL:
            raise InputError(
                f"--holdout is {name!r}, which is normal traffic, and training needs it. "
                f"Pass an attack type, such as {choices[0]!r}."
            )
        if key not in choice_by_key:
            raise InputError(
                f"{source_name} has no attack type {name!r} (from --holdout). "
                + did_you_mean(name, choices)
            )
        matches = [key in map(label_key, pair) for pair in class_of_type.items()]
        masks[choice_by_key[key]] = np.array(matches)
    return masks
