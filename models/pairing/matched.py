"""Our pairing: a sentence gets a whole image that it could describe, so training sees what captioning will."""

import torch
from pydantic import Field

from uncap.models.grounding import Grounding, Sighting
from uncap.models.pairing.base import Material
from uncap.models.pairing.whole_images import SceneConfig, WholeImages, show_likeliest
from uncap.models.ragged import Ragged
from uncap.models.retrieval import TermIndex
from uncap.models.scenes import Scenes
from uncap.models.text.terms import TermKinds


class MatchedConfig(SceneConfig):
    candidates: int = Field(default=3, ge=1)
    """Each use of a sentence draws one of this many images that fit it best."""
    hub_sentences: int = Field(default=50, ge=0)
    """An image is marked down by its mean fit to this many best sentences, or a few images would fit them all."""


class Matched(WholeImages[MatchedConfig]):
    pairs_file = "optional"

    @property
    def term_kinds(self) -> TermKinds:
        return "phrases"

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_likeliest(seen, grounding, self.config)

    def choose(self, material: Material) -> Ragged:
        grounding, index = material.grounding, TermIndex(material.mentions, material.grounding)
        fits = torch.empty(len(material.mentions), 0)
        images, first = fits.long(), 0
        for batch in material.scan():
            fit = index.fit(grounding.evidence(batch.logits))
            if hub := min(self.config.hub_sentences, 1 + len(fit) // 20):
                fit -= fit.T.topk(hub, dim=1).values.mean(dim=1)
            fit[:, ~batch.regions.present.any(dim=1)] = -torch.inf
            places = torch.arange(first, first + len(batch)).expand(len(fit), -1)
            first += len(batch)
            # Among few images, the third best is no match.
            fits, kept = torch.cat([fits, fit], dim=1).topk(min(self.config.candidates, 1 + first // 10), dim=1)
            images = torch.cat([images, places], dim=1).gather(1, kept)
        wanted = (fits > -torch.inf) & index.scorable[:, None]
        paired = material.partners >= 0
        images[paired, 0] = material.partners[paired]
        wanted[paired] = torch.arange(wanted.shape[1]) == 0
        return Ragged.where(images, wanted)
