"""What a model with word support cannot say of its own training images. It needs no reference."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch

from uncap.models.bundle import Bundle
from uncap.models.matched.drafting import MatchedDrafter
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.base import ImageFeatures
from uncap.models.vision.base import Features, stacked

_KINDS = {
    "Names": (Kind.NAME, Kind.OPENING_NAME),
    "Numbers, counts and measurements": (Kind.NUMBER,),
    "Claims that something is absent or normal": (Kind.DENIAL,),
    "Other words": (Kind.ORDINARY,),
}
_COMMON, _HARDLY_SEEN, _LISTED = 0.01, 0.2, 20


class BlindSpot(NamedTuple):
    """words: common ones of this kind that are supported for far fewer images than the sentences would suggest."""

    kind: str
    words: list[str]


class BlindSpots(NamedTuple):
    """declined: the share of the images that get no caption."""

    declined: float
    kinds: list[BlindSpot]


def blind_spots(bundle: Bundle, images: Sequence[Features]) -> BlindSpots | None:
    if not images or not isinstance(drafter := bundle.drafter, MatchedDrafter):
        return None
    shown = list(compress(images, ImageFeatures(stacked(images, ["encoder"]), None).visible))
    if not shown:
        return None
    lexicon, seen = drafter.support.lexicon, ImageFeatures(stacked(shown, ["encoder"]), None)
    supported = torch.stack([one.allowed for one in drafter.support(seen)]).float().mean(dim=0)
    unseen = (lexicon.rates >= _COMMON) & (supported < _HARDLY_SEEN * lexicon.rates)
    found = []
    for name, kinds in _KINDS.items():
        numbers = (unseen & torch.isin(lexicon.kinds, torch.tensor(kinds))).nonzero()[:_LISTED, 0]
        found.append(BlindSpot(name, [lexicon.spelled(lexicon.words[number]) for number in numbers.tolist()]))
    declined = sum(caption.status == "low_confidence" for caption in bundle.caption(shown))
    return BlindSpots(declined / len(shown), [spot for spot in found if spot.words])
