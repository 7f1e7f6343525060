"""Images with their captions, and the regions that the captions name."""

import logging
from collections.abc import Mapping
from itertools import islice
from typing import Any

from uncap.models.bundle import Caption, Detection
from uncap.models.text.english import singular
from uncap.models.text.words import split
from uncap.pipelines.pages import render
from uncap.pipelines.pages.pictures import LARGEST, Pictures
from uncap.pipelines.steps.progress import count

log = logging.getLogger(__name__)

MOST_SHOWN = 500
_BOXES = 4


def _spaced(text: str) -> str:
    return f" {' '.join(map(singular, split(text)))} "


def _named(caption: Caption) -> list[Detection]:
    """The surest region of each term that the caption holds, in the caption's order."""
    surest = {region.term: region for region in sorted(caption.regions, key=lambda region: region.score)}
    places = {term: _spaced(caption.text).find(_spaced(term)) for term in surest}
    return [surest[term] for term in sorted(places, key=places.__getitem__) if places[term] >= 0][:_BOXES]


def cards(captions: Mapping[str, Caption], pictures: Pictures) -> list[dict[str, Any]]:
    side = LARGEST if len(captions) <= 100 else 480  # The page holds the pictures, and has to stay light.
    return [
        {"name": name, "picture": pictures.whole(name, side), "shape": pictures.shape(name)}
        | {"caption": caption, "named": _named(caption)}
        for name, caption in islice(captions.items(), MOST_SHOWN)
    ]


def gallery(captions: Mapping[str, Caption], pictures: Pictures) -> bytes:
    shown = cards(captions, pictures)
    if missing := sum(not card["picture"] and card["caption"].status != "unreadable" for card in shown):
        log.warning(f"The gallery lacks {count(missing, 'picture')}: the images have moved or changed. Extract again.")
    return render("gallery.html", cards=shown, total=len(captions), missing=missing)
