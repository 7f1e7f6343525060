"""Other tools' nested exports as flat rows: chat records, and Label Studio's tasks."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from uncap.pipelines.formats.cells import texts_in

_ANSWERING = ("gpt", "assistant", "model", "bot", "<|assistant|>")
_UPLOADED = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|local-files/\?d=)(.+)")


def _objects(value: Any) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def _speaker(turn: Mapping[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role") or ("assistant" if "assistant" in turn else "")).strip().lower()


def _chat(row: Mapping[str, Any], turns: list[Mapping[str, Any]]) -> dict[str, Any]:
    """The answers are the text. The image is named beside the turns, or inside one."""
    answers = [t.get("value") or t.get("content") or t.get("assistant") for t in turns if _speaker(t) in _ANSWERING]
    parts = [part for turn in turns for part in _objects(turn.get("content"))]
    shown = [row.get("image"), row.get("images"), *(p.get(k) for p in parts for k in ("image", "image_url", "url"))]
    image = next((one[0] if isinstance(one, list) else one for one in shown if one), None)
    image = image.get("url", image) if isinstance(image, Mapping) else image
    named = {key: row[key] for key in ("image_id", "file_name", "id", "split") if key in row}
    return named | {"caption": answers} | ({"image": image} if image and not str(image).startswith("data:") else {})


def _task(row: Mapping[str, Any]) -> dict[str, Any]:
    """Each text field is a column. What was cancelled, or only predicted, is no part of it."""
    fields = defaultdict[str, list[str]](list)
    for annotation in _objects(row["annotations"]):
        for result in [] if annotation.get("was_cancelled") else _objects(annotation.get("result")):
            if result.get("type", "textarea") == "textarea":
                fields[str(result.get("from_name", "caption"))] += texts_in(result.get("value"))
    return {**row["data"], **fields}


def flattened(row: Any) -> Any:
    """Any other row is left as it is."""
    if isinstance(row, list):
        return _chat({}, turns) if any(map(_speaker, turns := _objects(row))) else row
    if not isinstance(row, Mapping):
        return row
    for key in ("conversations", "conversation", "messages", "texts"):
        if key in row and any(map(_speaker, turns := _objects(row[key]))):
            return _chat(row, turns)
    return _task(row) if "annotations" in row and isinstance(row.get("data"), Mapping) else row


def before_upload(name: str) -> str:
    """A file's own name, from the address that Label Studio gives it."""
    return unquote(found[1]) if (found := _UPLOADED.fullmatch(name)) else name
