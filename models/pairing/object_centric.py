"""Object mining (OC, equations 1 and 2): one region for each object that a sentence names, from any image."""

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.detectors import back_end
from uncap.models.grounding import Grounding
from uncap.models.pairing.base import Material, Pairing, PairingConfig, Scan
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions
from uncap.models.scenes import Scenes


class ObjectCentricConfig(PairingConfig):
    bank_size: int = Field(256, ge=1)
    """The most regions kept for one term."""
    shown: int | None = Field(4, ge=1)
    """How many objects of an image the captioner is given; null for every detection."""
    frequency_weight: float = Field(0.5, ge=0)
    """How much an object that the corpus often names is preferred among those."""


class ObjectCentric(Pairing[ObjectCentricConfig]):
    term_kinds = "objects"

    def pair(self, material: Material) -> Pairs:
        mentions, grounding, scan = material.mentions, material.grounding, material.scan
        images, slots, held = self._sample(grounding, scan)
        places, members = torch.stack([images[held], slots[held]], dim=1).unique(dim=0, return_inverse=True)
        pools = Ragged.with_lengths(members, held.sum(dim=1))
        bank, first = [], 0
        for batch in scan():
            here = places[(places[:, 0] >= first) & (places[:, 0] < first + len(batch))]
            bank.append(batch[here[:, 0] - first, here[:, 1]])
            first += len(batch)
        return Pairs(
            bank=Regions.concatenate(bank),
            origin=places[:, 0],
            groups=Ragged(torch.arange(len(places)), torch.arange(len(places) + 1)),
            concepts=Ragged.empty(len(places)),
            pools=pools,
            needs=mentions.keep(held.any(dim=1)[mentions.values]),
        )

    def _sample(self, grounding: Grounding, scan: Scan) -> tuple[Tensor, Tensor, Tensor]:
        """For each term, an even sample of the images that hold it: (terms, bank_size) images, slots and mask."""
        generator = torch.Generator().manual_seed(0)
        tickets = torch.empty(len(grounding.terms), 0)
        images = slots = tickets.long()
        first = 0
        for batch in scan():
            logits, best = grounding.best(batch)
            drawn = torch.rand(logits.shape, generator=generator).masked_fill(logits < grounding.thresholds, -1)
            places = torch.arange(first, first + len(batch)).expand(len(tickets), -1)
            tickets = torch.cat([tickets, drawn.T], dim=1)
            tickets, kept = tickets.topk(min(self.config.bank_size, tickets.shape[1]), dim=1)
            images = torch.cat([images, places], dim=1).gather(1, kept)
            slots = torch.cat([slots, best.T], dim=1).gather(1, kept)
            first += len(batch)
        return images, slots, tickets >= 0

    def show(self, regions: Regions, grounding: Grounding) -> Scenes:
        """Training shows about three regions a sentence, so a captioner does best with as few of an image."""
        logits, slots = grounding.best(regions)
        floor = grounding.thresholds if self.config.shown is None else back_end(grounding.detector).found_logit
        merit = grounding.standardise(logits) + self.config.frequency_weight * grounding.shares.log()
        merit = merit.masked_fill((logits < floor) | ~grounding.objects, -torch.inf)
        return Scenes.of(regions.best(slots, merit, self.config.shown))
