"""Load a search space from YAML or a mapping, and validate it."""

import os
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from raysearch.errors import InputError, did_you_mean, format_validation_error
from raysearch.models import get_family
from raysearch.models.base import Config
from raysearch.options import resolve_path
from raysearch.tuning.space import AUTO_PARAMETERS, Range, Space

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "search_spaces"
MAX_STEP_COUNT = 10_000


def list_bundled_spaces() -> list[str]:
    return sorted(path.stem for path in BUNDLED_DIRECTORY.glob("*.yaml"))


def load_space(
    source: str | os.PathLike | Mapping[str, Any],
    parameters: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Space:
    """Load a bundled name, a YAML file or a mapping. `parameters` and `keys` override it."""
    content = source if isinstance(source, Mapping) else _read_yaml(os.fspath(source))
    name = "The space" if isinstance(source, Mapping) else source
    try:
        return _validate_space(_to_builtins({**content, **keys}), parameters or {})
    except ValidationError as error:
        raise InputError(f"{name}: {format_validation_error(error)}") from None
    except RecursionError:
        raise InputError(f"{name}: a value contains itself, or is nested too deeply.") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _read_yaml(source: str) -> Mapping[str, Any]:
    path = (
        BUNDLED_DIRECTORY / f"{source}.yaml"
        if source in list_bundled_spaces()
        else resolve_path(source)
    )
    if not path.is_file():
        hint = did_you_mean(source, list_bundled_spaces())
        raise InputError(f"The space {source!r} is neither a file nor a bundled one. {hint}")
    try:
        content = yaml.load(path.read_bytes(), _StrictLoader)
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{source} must hold keys such as model and parameters.")
    return content


class _StrictLoader(yaml.SafeLoader):
    """Rejects a duplicate key, of which `SafeLoader` silently keeps the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} appears twice")
        return super().construct_mapping(node, deep)


def _to_builtins(value: Any) -> Any:
    """Convert NumPy values, and exponent notation such as 1e5, which YAML 1.1 reads as text."""
    if isinstance(value, Mapping):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_builtins, value))
    if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", value):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _validate_space(content: dict[str, Any], overrides: Mapping[str, Any]) -> Space:
    family = get_family(str(content.get("model", "ae")))
    config = family.CONFIG
    if misplaced := [key for key in content if key in config.model_fields]:
        raise InputError(f"{misplaced[0]!r} belongs under parameters.")
    _check_keys(content, Space.model_fields, "key")
    parameters, exclude = content.get("parameters") or {}, content.get("exclude") or []
    if not isinstance(exclude, list):
        raise InputError("exclude must be a list, as in: - {depth: 7, width: 32}")
    for values in (parameters, overrides, *exclude):
        _check_keys(values, config.model_fields, "parameter")
    parameters = {**parameters, **overrides}
    content["parameters"] = {n: _parse_parameter(config, n, v) for n, v in parameters.items()}
    content["exclude"] = [{n: _parse_choices(config, n, v) for n, v in e.items()} for e in exclude]
    initial = content.get("initial") or []
    if not isinstance(initial, list):
        raise InputError("initial must be a list, as in: - {width: 64, latent: 8}")
    content["initial"] = [_parse_initial(config, v, content["parameters"]) for v in initial]
    space = Space(**content)
    if not family.SUPERVISED and (space.objective == "class_mcc" or space.threshold == "zero"):
        raise InputError(
            f"objective class_mcc and threshold zero need a classifier, not {space.model}."
        )
    if space.objective == "tpr" and space.max_fpr is None:
        raise InputError("objective tpr needs max_fpr, or a threshold below every score is best.")
    return space


def _parse_initial(config: type[Config], values: Any, parameters: Mapping[str, Any]) -> dict:
    _check_keys(values, config.model_fields, "parameter")
    parsed = {}
    for name, value in values.items():
        is_single_choice = name in config.shared_parameters and not isinstance(value, list)
        parsed[name] = _parse_value(config, name, [value] if is_single_choice else value)
        allowed = parameters.get(name, [config.model_fields[name].default])
        if parsed[name] not in allowed:
            text = f"{allowed.low} to {allowed.high}" if isinstance(allowed, Range) else allowed
            raise InputError(f"initial has {name} {value}, but parameters allows only {text}.")
    return parsed


def _check_keys(values: Any, valid_keys: Collection[str], noun: str) -> None:
    if not isinstance(values, Mapping):
        raise InputError(f"expected {noun} names with their values, not {values!r}.")
    for key in values:
        if key not in valid_keys:
            raise InputError(f"there is no {noun} {key!r}. {did_you_mean(str(key), valid_keys)}")


def _parse_parameter(config: type[Config], name: str, values: Any) -> Range | list[Any]:
    if name in AUTO_PARAMETERS and values in ("auto", ["auto"]):
        return ["auto"]
    if not isinstance(values, Mapping):
        return _parse_choices(config, name, values)
    _check_keys(values, [*Range.model_fields, "step"], f"{name} range key")
    if "step" in values:
        return _parse_choices(config, name, _expand_steps(name, values))
    if name == "depth" or not isinstance(config.model_fields[name].default, int | float):
        raise InputError(f"{name} takes a value or a list of values, not a range.")
    bounds = {
        end: _parse_value(config, name, values[end]) for end in ("low", "high") if end in values
    }
    try:
        return Range(**{**values, **bounds})
    except ValidationError as error:
        raise InputError(f"{name}: {format_validation_error(error)}") from None


def _expand_steps(name: str, values: Mapping[str, Any]) -> list[float]:
    """Return the choices low, low + step, ... up to high."""
    try:
        low, high, step = (Decimal(str(values[key])) for key in ("low", "high", "step"))
        count = int((high - low) // step) + 1 if step > 0 and high >= low else 0
    except (KeyError, ArithmeticError):
        count = 0
    if not 0 < count <= MAX_STEP_COUNT or values.get("log"):
        raise InputError(
            f"{name} is {dict(values)}, but a range with a step needs numbers low <= high and "
            f"step > 0, at most {MAX_STEP_COUNT:,} values, and no log."
        )
    return [float(low + index * step) for index in range(count)]


def _parse_choices(config: type[Config], name: str, values: Any) -> list[Any]:
    values = list(values) if isinstance(values, list | tuple | range) else [values]
    if not values:
        raise InputError(f"{name} has an empty list of choices.")
    if name in config.shared_parameters and not isinstance(values[0], list | tuple):
        values = [values]
    return list(dict.fromkeys(_parse_value(config, name, value) for value in values))


def _parse_value(config: type[Config], name: str, value: Any) -> Any:
    """Validate `value` as the field `name` of `config`, and return it in the field's type."""
    example = config(**{name: value})
    example.check_installed()
    return getattr(example, name)
