"""The page's control for each caption option, in words for someone who knows no command line."""

from typing import NamedTuple, get_args

from uncap.models.core.options import declared
from uncap.models.wording.options import CaptionOptions, Length
from uncap.serve.config import ServeConfig
from uncap.serve.schemas import Options

_LABELS = {"beams": "Captions to try"}
_HELPS = {
    "style": "One of the ways of writing that this model learned.",
    "length": "One short, medium or long sentence, or a paragraph of several.",
    "neutral": "Guess nobody's gender. For a language other than English, list its gendered words below.",
    "min_confidence": "From 0 to 1, such as 0.5 for 50%. A caption below this is declined.",
    "beams": "The best of them is shown. More take longer.",
    "max_words": "The most words in a caption.",
    "alternatives": "How many other captions to offer for each picture.",
}
_TYPES = {"boolean": "checkbox", "integer": "number", "number": "number"}
_ATTRIBUTES = {"minimum": "min", "maximum": "max", "maxLength": "maxlength"}


class Control(NamedTuple):
    """choices: of a list to pick from. attributes: those of any other input, with the bounds that the routes check."""

    name: str
    label: str
    help: str
    choices: tuple[str, ...] | None
    attributes: dict[str, object]


def controls(config: ServeConfig) -> list[Control]:
    schemas, made = Options.model_json_schema()["properties"], []
    limits = {"beams": {"maximum": config.max_beams}, "max_words": {"maximum": config.max_words}}
    for name in (*declared(CaptionOptions), "alternatives"):
        schema = schemas[name] | schemas[name].get("anyOf", [{}])[0] | limits.get(name, {})
        attributes = {attribute: schema[key] for key, attribute in _ATTRIBUTES.items() if key in schema}
        attributes |= {"type": _TYPES.get(schema["type"], "text")}
        attributes |= {"step": "any"} if schema["type"] == "number" else {}
        label, choices = name.replace("_", " ").capitalize(), {"style": (), "length": get_args(Length)}.get(name)
        made.append(
            Control(name, _LABELS.get(name, label), _HELPS.get(name, schema["description"]), choices, attributes)
        )
    return made
