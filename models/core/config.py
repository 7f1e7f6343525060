"""The one configuration system: frozen, typed configs, validated the same way from any source."""

import difflib
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from uncap.models.core.errors import InputError


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


C = TypeVar("C", bound=Config)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}. Keys that are dotted already stay as they are."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def keys_of(config: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """The dotted name of every setting."""
    for name, field in config.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


def refuse_unknown(kind: str, name: str, known: list[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    by_last_part = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = by_last_part or difflib.get_close_matches(name, known, n=1)
    cure = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from {', '.join(known)}."
    return InputError(f"there is no {kind} called {name}. {cure}")


def configure(config: type[C], *layers: Mapping[str, Any]) -> C:
    """The config's defaults under each layer of nested or dotted settings; later layers win."""
    known = list(keys_of(config))
    values = config().model_dump()
    for layer in layers:
        for key, value in flatten(layer).items():
            if key not in known:
                raise refuse_unknown("setting", key, known)
            *sections, name = key.split(".")
            section = values
            for part in sections:
                section = section[part]
            section[name] = value
    try:
        return config.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        given = "" if isinstance(first["input"], dict) else f"={first['input']}"
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"the setting {key}{given} is not valid: {cause[0].lower()}{cause[1:]}.") from None


def digest(*values: Any) -> str:
    """A short hash of JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
