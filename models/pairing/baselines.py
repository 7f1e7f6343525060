"""The baselines: real pairs, also with their objects replaced (OC, table 3), and pseudo pairs (tables 4 and 5)."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field

from uncap.models.grounding import Grounding
from uncap.models.pairing.base import Material
from uncap.models.pairing.best import Best
from uncap.models.pairing.concepts import without_prepositions
from uncap.models.pairing.object_centric import ShownConfig, show_objects
from uncap.models.pairing.pairs import Pairs
from uncap.models.pairing.whole_images import Likeliest, SceneConfig, WholeImages
from uncap.models.ragged import Ragged, even_sample
from uncap.models.scenes import Scenes
from uncap.models.scoring import Sighting
from uncap.models.text.terms import TermKinds

_SUBSTITUTES = 4
_PSEUDO_IMAGES, _PSEUDO_SEARCHED = 32, 10_000
_USUAL_DETECTIONS = 36


class SupervisedConfig(SceneConfig):
    replaced: Literal["nothing", "objects", "objects and locations"] = "nothing"
    """What of each region is replaced, in training, by that of another region of the same class."""


class Supervised(Likeliest[SupervisedConfig]):
    pairs_file = "required"

    @property
    def term_kinds(self) -> TermKinds:
        return "phrases" if self.config.concepts else "objects"

    def choose(self, material: Material) -> Ragged:
        return Ragged.where(material.partners[:, None], material.partners[:, None] >= 0)

    def pair(self, material: Material) -> Pairs:
        pairs = super().pair(material)
        return pairs if self.config.replaced == "nothing" else self._substitute(pairs, material.grounding)

    def _substitute(self, pairs: Pairs, grounding: Grounding) -> Pairs:
        """Each image becomes a few versions of itself, in which every region has been drawn anew from its class."""
        bank = pairs.bank
        classes = torch.cat([grounding.name(bank[part])[0] for part in torch.arange(len(bank)).split(4096)])
        sizes = torch.bincount(classes)
        draws = torch.randint(2**62, (_SUBSTITUTES, len(bank)), generator=torch.Generator().manual_seed(0))
        others = classes.argsort(stable=True)[(sizes.cumsum(0) - sizes)[classes] + draws % sizes[classes]].flatten()
        versions = pairs.pools.values[:, None] + len(pairs.groups) * torch.arange(_SUBSTITUTES)
        own = Ragged.concatenate([pairs.groups] * _SUBSTITUTES)
        return replace(
            pairs,
            groups=Ragged(others, own.offsets),
            located=own if self.config.replaced == "objects" else pairs.located,
            concepts=Ragged.concatenate([pairs.concepts] * _SUBSTITUTES),
            pools=Ragged(versions.flatten(), pairs.pools.offsets * _SUBSTITUTES),
        )


class PairedConcepts(Supervised):
    """For SRE's paired study, whose concepts are single words."""

    @property
    def term_kinds(self) -> TermKinds:
        return "words"

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return super().show(seen, without_prepositions(grounding))


class PseudoPairsConfig(ShownConfig):
    overlap: int = Field(default=2, ge=0)
    """A sentence is paired with random images that hold at least this many of its objects."""


class PseudoPairs(WholeImages[PseudoPairsConfig]):
    @property
    def term_kinds(self) -> TermKinds:
        return "objects"

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_objects(seen, grounding, self.config)

    @property
    def regions_an_image(self) -> int:
        return self.config.shown or _USUAL_DETECTIONS

    def choose(self, material: Material) -> Ragged:
        mentions, grounding, overlap = material.mentions, material.grounding, self.config.overlap

        def draw(seen: Sighting) -> Best:
            held = grounding.held(seen).T.float().contiguous()
            shared = torch.nn.functional.embedding_bag(mentions.values, held, mentions.offsets[:-1], mode="sum")
            tickets = torch.rand(shared.shape, generator=torch.Generator().manual_seed(int(seen.places[0])))
            return Best.of(tickets.masked_fill(shared < overlap, -torch.inf), seen.places, _PSEUDO_IMAGES)

        sample = even_sample(len(material.survey), _PSEUDO_SEARCHED)
        parts = material.survey.map(lambda part: Best.merged(map(draw, part), _PSEUDO_IMAGES), sample)
        return Best.merged(parts, _PSEUDO_IMAGES).rows()
