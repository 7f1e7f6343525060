"""What makes two commands the same run or sweep: what the user chose, and the inputs. Never today's defaults."""

from collections.abc import Mapping
from typing import Any

from uncap.models.core.config import digest, flatten
from uncap.models.core.versions import Document
from uncap.models.methods import CAPTION_TIME, DEFAULT_METHOD, Recipe, make_recipe
from uncap.pipelines.stored.migrations import stored_recipe

_ABSENT = {"hash": digest(None)}


def _values(recipe: Recipe) -> dict[str, Any]:
    return flatten(recipe.model_dump(mode="json"))


def carried_over(older: Document, chosen: Mapping[str, Any], fresh: Recipe) -> Recipe:
    """The recipe that goes on with an older run: a setting that neither command named keeps the value that it had."""
    before = _values(stored_recipe(older["settings"]))
    if before["method"] != chosen.get("method", DEFAULT_METHOD):
        return fresh
    return make_recipe({key: value for key, value in before.items() if key not in older["named"]} | dict(chosen))


def changed_settings(older: Document, recipe: Recipe, free: tuple[str, ...] = CAPTION_TIME) -> list[str]:
    """`free` are the sections that may change."""
    before, now = _values(stored_recipe(older["settings"])), _values(recipe)
    changed = [key for key in now if before.get(key) != now[key] and not key.startswith(free)]
    return [f"{key} was {before.get(key)}, not {now[key]}" for key in changed]


def changed_inputs(older: Mapping[str, Any], inputs: Mapping[str, Any], whole: bool = True) -> list[str]:
    """Both map an input to its source and its hash. Only the hash counts, so inputs may move."""
    names = {**older, **inputs} if whole else inputs
    return [
        f"the {name} differ" for name in names if older.get(name, _ABSENT)["hash"] != inputs.get(name, _ABSENT)["hash"]
    ]


def new_key(recipe: Recipe, inputs: Mapping[str, Any]) -> str:
    """Names a run's working files. A run keeps its key, so this may change between releases."""
    learned = {key: value for key, value in _values(recipe).items() if not key.startswith(CAPTION_TIME)}
    return digest(learned, {name: facts["hash"] for name, facts in inputs.items()})
