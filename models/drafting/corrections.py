"""Captions that people gave, with their images' embeddings: corrections, each final for its image, or pairs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.saved import Saved
from uncap.models.matching.base import SAME_PICTURE, ImageFeatures
from uncap.models.wording.request import ImageFacts

_SAME_UNDER_ITS_PATH = 0.95
"""One picture's embeddings differ between precisions and releases. A product in another colour lies further off."""


class Reviewed(NamedTuple):
    """text: empty if the picture has no usable caption. style: the number of the one that it is written in.

    struck: the words of uncap's own caption that the person took out or replaced, as `words.split` gives them.
    length: the one that was asked for when uncap wrote its own, if any.
    """

    name: str
    fingerprint: str
    text: str
    style: int = 0
    struck: tuple[str, ...] = ()
    length: str = ""

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Reviewed:
        found = cls(**saved)
        return found._replace(struck=tuple(found.struck))


def _needed(*names: str) -> float:
    """The likeness from which two files are one picture. It is less if one's path ends with the other's."""
    shorter, longer = sorted(("/" + name.replace("\\", "/").lstrip("/") for name in names), key=len)
    return _SAME_UNDER_ITS_PATH if all(names) and longer.endswith(shorter) else SAME_PICTURE


@dataclass(frozen=True)
class Corrections:
    """embeddings: (captions, width), of their images. centre: (width,), the mean of the field's images.

    The width is 0 in a model that has no encoder.
    """

    captions: Sequence[Reviewed]
    embeddings: Tensor
    centre: Tensor

    def saved(self) -> Saved:
        document = {"captions": [caption._asdict() for caption in self.captions]}
        return Saved(document, {"embeddings": self.embeddings, "centre": self.centre})

    @classmethod
    def restored(cls, saved: Saved) -> Corrections:
        captions = [Reviewed.restored(caption) for caption in saved.document["captions"]]
        return cls(captions, saved.tensors["embeddings"], saved.tensors["centre"])

    @cached_property
    def _by_file(self) -> dict[tuple[str, int], list[Reviewed]]:
        """The latest first."""
        found = defaultdict(list)
        for one in reversed(self.captions):
            found[one.fingerprint, one.style].append(one)
        return found

    @cached_property
    def _unusable(self) -> list[int]:
        """The rows of the pictures that have no usable caption."""
        return [row for row, one in enumerate(self.captions) if not one.text]

    def _own(self, image: ImageFacts, style: int) -> str | None:
        """Where copies of one picture have a caption each, it is that of the copy whose path ends most like its own."""

        def shared(copy: Reviewed) -> tuple[bool, int]:
            paths = [name.replace("\\", "/").split("/")[::-1] for name in (copy.name, image.name)]
            return copy.name == image.name, sum(takewhile(bool, map(eq, *paths)))

        copies = self._by_file.get((image.fingerprint, style))
        return max(copies, key=shared).text if copies else None

    @cached_property
    def _keys(self) -> tuple[Tensor, Tensor]:
        styles = torch.tensor([caption.style for caption in self.captions])
        return functional.normalize(self.embeddings.float() - self.centre), styles

    def _likeness(self, seen: ImageFeatures, style: int) -> Tensor:
        """(images, captions). All of a field's images are alike, so the cosine is of how they differ from its mean."""
        keys, styles = self._keys
        others = styles != style
        others[self._unusable] = False
        likeness = (functional.normalize(seen.embeddings - self.centre) @ keys.T).masked_fill(others, -1)
        return likeness * seen.embeddings.any(dim=1, keepdim=True) * self.embeddings.any(dim=1)

    def final(self, seen: ImageFeatures, known: Sequence[ImageFacts], style: int) -> list[str | None]:
        """Each image's own, by its file, or else by its embedding, which outlasts a change of metadata.

        It is None for an image without a review. It is empty for one that has no usable caption, in every style in
        which it has been given none.
        """
        unusable = {self.captions[row].fingerprint for row in self._unusable}
        found = [self._own(image, style) for image in known]
        found = ["" if t is None and one.fingerprint in unusable else t for t, one in zip(found, known, strict=True)]
        if not (len(self.centre) and self.captions):
            return found
        best = self._likeness(seen, style).max(dim=1)
        nearest = zip(found, known, best.values.tolist(), (self.captions[n] for n in best.indices), strict=True)
        return [
            other.text if text is None and alike >= _needed(image.name, other.name) else text
            for text, image, alike, other in nearest
        ]
