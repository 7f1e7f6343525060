"""The texts in one cell of a table."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST = re.compile(rf"[\[({{]\s*+(?:(?:{_ITEM.pattern}|nan|None)[,\s]*+)++[\])}}]")


def texts_in(cell: Any) -> list[str]:
    """A cell holds a text or a list of them, each perhaps in an object; or that as JSON or Python prints it."""
    if isinstance(cell, str):
        if cell.startswith(("[", "{", "(")):
            with contextlib.suppress(ValueError, RecursionError):
                return texts_in(json.loads(cell))
            with contextlib.suppress(ValueError, SyntaxError):
                if _LIST.fullmatch(cell):  # Item by item, since NumPy prints no commas.
                    return [ast.literal_eval(item) for item in _ITEM.findall(cell)]
        return [cell]
    if isinstance(cell, Mapping):
        return next((texts_in(cell[key]) for key in ("raw", "caption", "text") if cell.get(key)), [])
    return [text for part in cell for text in texts_in(part)] if isinstance(cell, list) else []
