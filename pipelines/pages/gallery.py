"""Images with their captions and the regions behind them."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from uncap.models.bundle import Caption
from uncap.pipelines.pages import render
from uncap.pipelines.pages.pictures import Pictures

MOST_SHOWN = 500


def cards(captions: Mapping[str, Caption], pictures: Pictures) -> list[dict[str, Any]]:
    shown = islice(captions.items(), MOST_SHOWN)
    return [{"name": name, "picture": pictures.whole(name), "caption": caption} for name, caption in shown]


def gallery(captions: Mapping[str, Caption], pictures: Pictures) -> bytes:
    return render("gallery.html", cards=cards(captions, pictures), total=len(captions))
