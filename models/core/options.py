"""Options that are declared once, as the keys of a TypedDict, and offered as arguments, flags and HTTP fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

T = TypeVar("T")


@dataclass(frozen=True)
class Flag:
    """Annotates a key. One without a `metavar` is a switch."""

    metavar: str | None
    help: str
    default: Any = None


@cache
def declared(options: Any) -> dict[str, tuple[Any, Flag]]:
    """Each key's type and flag."""
    return {name: get_args(hint) for name, hint in get_type_hints(options, include_extras=True).items()}


def only(options: type[T], given: Mapping[str, Any]) -> T:
    """Those of the given values that these options declare."""
    return cast(T, {name: given[name] for name in declared(cast(Any, options)) if name in given})
