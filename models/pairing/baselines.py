"""OC's baselines: real pairs, also with their objects replaced (table 3), and pseudo pairs (tables 4 and 5)."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field

from uncap.models.grounding import Grounding, Sighting
from uncap.models.pairing.base import Material
from uncap.models.pairing.object_centric import ShownConfig, show_objects
from uncap.models.pairing.pairs import Pairs
from uncap.models.pairing.whole_images import SceneConfig, WholeImages, show_likeliest
from uncap.models.ragged import Ragged
from uncap.models.scenes import Scenes
from uncap.models.text.terms import TermKinds

_SUBSTITUTES = 4
_PSEUDO_IMAGES = 32


class SupervisedConfig(SceneConfig):
    replaced: Literal["nothing", "objects", "objects and locations"] = "nothing"
    """What of each region is replaced, in training, by that of another region of the same class."""


class Supervised(WholeImages[SupervisedConfig]):
    pairs_file = "required"

    @property
    def term_kinds(self) -> TermKinds:
        return "phrases" if self.config.concepts else "objects"

    def choose(self, material: Material) -> Ragged:
        return Ragged.where(material.partners[:, None], material.partners[:, None] >= 0)

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_likeliest(seen, grounding, self.config)

    def pair(self, material: Material) -> Pairs:
        pairs = super().pair(material)
        return pairs if self.config.replaced == "nothing" else self._substitute(pairs, material.grounding)

    def _substitute(self, pairs: Pairs, grounding: Grounding) -> Pairs:
        """Each image becomes a few versions of itself, in which every region has been drawn anew from its class."""
        bank = pairs.bank
        classes = torch.cat([grounding.name(bank[start : start + 4096])[0] for start in range(0, len(bank), 4096)])
        sizes = torch.bincount(classes)
        draws = torch.randint(2**62, (_SUBSTITUTES, len(bank)), generator=torch.Generator().manual_seed(0))
        others = classes.argsort(stable=True)[(sizes.cumsum(0) - sizes)[classes] + draws % sizes[classes]].flatten()
        drawn = bank[others]
        versions = pairs.pools.values[:, None] + len(pairs.groups) * torch.arange(_SUBSTITUTES)
        return replace(
            pairs,
            bank=replace(drawn, boxes=bank.boxes.repeat(_SUBSTITUTES, 1))
            if self.config.replaced == "objects"
            else drawn,
            origin=pairs.origin[others],
            groups=Ragged.with_lengths(torch.arange(len(others)), pairs.groups.lengths().repeat(_SUBSTITUTES)),
            concepts=Ragged.concatenate([pairs.concepts] * _SUBSTITUTES),
            pools=Ragged(versions.flatten(), pairs.pools.offsets * _SUBSTITUTES),
        )


class PseudoPairsConfig(ShownConfig):
    overlap: int = Field(default=2, ge=0)
    """A sentence is paired with random images that hold at least this many of its objects."""


class PseudoPairs(WholeImages[PseudoPairsConfig]):
    @property
    def term_kinds(self) -> TermKinds:
        return "objects"

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_objects(seen, grounding, self.config)

    def choose(self, material: Material) -> Ragged:
        mentions, generator = material.mentions, torch.Generator().manual_seed(0)
        tickets, first = torch.empty(len(mentions), 0), 0
        images = tickets.long()
        for batch in material.scan():
            held = material.grounding.held(batch).T.float().contiguous()
            shared = torch.nn.functional.embedding_bag(mentions.values, held, mentions.offsets[:-1], mode="sum")
            drawn = torch.rand(shared.shape, generator=generator).masked_fill(shared < self.config.overlap, -1)
            places = torch.arange(first, first + len(batch)).expand(len(mentions), -1)
            first += len(batch)
            tickets, kept = torch.cat([tickets, drawn], dim=1).topk(min(_PSEUDO_IMAGES, first), dim=1)
            images = torch.cat([images, places], dim=1).gather(1, kept)
        return Ragged.where(images, tickets >= 0)
