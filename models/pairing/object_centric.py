"""Object mining (OC, equations 1 and 2), with attributes and relationships (section 3.1, equations 4 to 6).

Each object that a sentence names gets one region, from any image. An object with an attribute gets a region that
has that attribute too, and the two objects of a triplet get two regions of one image.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from uncap.models.detectors import back_end
from uncap.models.grounding import Grounding, Sighting
from uncap.models.pairing.base import Material, Pairing, PairingConfig
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions, gap, overlap
from uncap.models.scenes import Scenes
from uncap.models.text.parser import Graph
from uncap.models.text.terms import TermKinds

_MOST_RELATIONSHIPS = 20_000
_NEAR = 0.1
_SAME_BOX = 0.5

Want = tuple[int, int]
"""The terms of a subject and an object; or one term twice, for a single region."""


class ShownConfig(PairingConfig):
    shown: int | None = Field(default=4, ge=1)
    """How many objects of an image the captioner is given; null for every detection."""
    frequency_weight: float = Field(default=0.5, ge=0)
    """How much an object that the corpus often names is preferred among those."""


class ObjectCentricConfig(ShownConfig):
    bank_size: int = Field(default=256, ge=1)
    """The most regions kept for one term."""
    attributes: bool = True
    """Whether an object with an attribute gets a region that has the attribute. English only."""
    relationships: bool = True
    """Whether the subject and the object of a triplet get regions of one image. English only."""
    richer: Literal["replace", "add"] = "replace"
    """Whether those regions replace the object's plain one, or are added to it as in the paper."""
    coverage: float = Field(default=1.0, gt=0, le=1)
    """The share of each sentence's objects that get a region; 0.5 is the paper's "half the objects"."""


def show_objects(seen: Sighting, grounding: Grounding, config: ShownConfig) -> Scenes:
    """Training shows about three regions a sentence, so a captioner does best with as few of an image."""
    regions, logits, slots = seen.regions, seen.logits, seen.slots
    floor = grounding.thresholds if config.shown is None else back_end(grounding.detector).found_logit
    merit = grounding.standardise(logits) + config.frequency_weight * grounding.shares.log()
    merit = merit.masked_fill((logits < floor) | ~grounding.objects, -torch.inf)
    return Scenes.of(regions.best(slots, merit, config.shown))


class ObjectCentric(Pairing[ObjectCentricConfig]):
    @property
    def term_kinds(self) -> TermKinds:
        return "qualified objects" if self.config.attributes else "objects"

    @property
    def takes_relationships(self) -> bool:
        return self.config.relationships

    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        return show_objects(seen, grounding, self.config)

    def pair(self, material: Material) -> Pairs:
        terms = material.grounding.terms
        numbers = {term.name: number for number, term in enumerate(terms)}
        rows = [material.mentions.row(sentence) for sentence in range(len(material.mentions))]
        objects = [[term for term in row if terms[term].kind == "object"] for row in rows]
        graphs = material.graphs() if self.config.attributes or self.config.relationships else []
        richer = [self._richer(graph, numbers) for graph in graphs] or [{}] * len(rows)

        related = Counter(want for row in richer for want in row if want[0] != want[1])
        wants = [(term, term) for term in range(len(terms))] + [w for w, _ in related.most_common(_MOST_RELATIONSHIPS)]
        images, slots, held = self._sample(torch.tensor(wants), material)
        pools = {
            want: pool for pool, (want, found) in enumerate(zip(wants, held.any(dim=1).tolist(), strict=True)) if found
        }

        needs, covered, generator = [], 0, torch.Generator().manual_seed(0)
        for named, extras in zip(objects, richer, strict=True):
            draws = torch.rand(len(named), generator=generator).tolist()
            kept = [t for t, draw in zip(named, draws, strict=True) if draw < self.config.coverage and (t, t) in pools]
            extras = {want: stands for want, stands in extras.items() if want in pools and set(stands) <= set(kept)}
            replaced = (
                {term for stands in extras.values() for term in stands} if self.config.richer == "replace" else ()
            )
            needs.append([pools[want] for want in [*((t, t) for t in kept if t not in replaced), *extras]])
            covered += len(kept)

        places = torch.stack([images[held][:, None].expand(-1, 2), slots[held]], dim=2)
        regions, members = places.flatten(0, 1).unique(dim=0, return_inverse=True)
        members = members.view(-1, 2)
        return Pairs(
            bank=_collect(regions, material),
            origin=regions[:, 0],
            groups=Ragged.where(members, torch.stack([members[:, 0] >= 0, members[:, 1] != members[:, 0]], dim=1)),
            concepts=Ragged.empty(len(members)),
            pools=Ragged.with_lengths(torch.arange(len(members)), held.sum(dim=1)),
            needs=Ragged.of(needs),
            coverage=torch.tensor(covered / max(1, sum(map(len, objects)))),
        )

    def _richer(self, graph: Graph, numbers: Mapping[str, int]) -> dict[Want, Sequence[int]]:
        """What a sentence wants beyond plain objects -> the objects that it stands for."""

        def known(name: str) -> str:
            return name if name in numbers else name.rpartition(" ")[2]

        richer: dict[Want, Sequence[int]] = {}
        for name, attribute in sorted(graph.attributes) if self.config.attributes else ():
            if (term := numbers.get(f"{attribute} {known(name)}")) is not None and known(name) in numbers:
                richer[term, term] = [numbers[known(name)]]
        # A triplet matches on its subject and object alone (OC, section 4.2).
        for subject, _, other in sorted(graph.triplets) if self.config.relationships else ():
            if known(subject) in numbers and known(other) in numbers and known(subject) != known(other):
                want = numbers[known(subject)], numbers[known(other)]
                richer[want] = want
        return richer

    def _sample(self, wants: Tensor, material: Material) -> tuple[Tensor, Tensor, Tensor]:
        """For each want, an even sample of the images that hold it: (wants, k) images, their two slots, and a mask."""
        grounding, generator = material.grounding, torch.Generator().manual_seed(0)
        tickets, first = torch.empty(len(wants), 0), 0
        images, slots = tickets.long(), torch.empty(len(wants), 0, 2, dtype=torch.long)
        single = wants[:, 0] == wants[:, 1]
        for batch in material.scan():
            best = batch.slots
            boxes = batch.regions.to(torch.float32).boxes.take_along_dim(best[..., None], dim=1)[:, wants]
            linked = _linked(boxes, material.relationships, first) & (best[:, wants[:, 0]] != best[:, wants[:, 1]])
            holds = grounding.held(batch)[:, wants].all(dim=2) & (single | linked)
            tickets = torch.cat(
                [tickets, torch.rand(holds.shape, generator=generator).masked_fill(~holds, -1).T], dim=1
            )
            tickets, kept = tickets.topk(min(self.config.bank_size, tickets.shape[1]), dim=1)
            places = torch.arange(first, first + len(batch)).expand(len(wants), -1)
            images = torch.cat([images, places], dim=1).gather(1, kept)
            slots = torch.cat([slots, best[:, wants].transpose(0, 1)], dim=1).take_along_dim(kept[..., None], dim=1)
            first += len(batch)
        return images, slots, tickets >= 0


def _linked(boxes: Tensor, relationships: Mapping[int, Tensor] | None, first: int) -> Tensor:
    """(images, wants, 2, 4) boxes of subjects and objects -> whether they are related.

    Without a scene-graph detector's word for it, they are if they touch, or nearly.
    """
    if relationships is None:
        return gap(boxes[:, :, 0], boxes[:, :, 1]) <= _NEAR
    given = [relationships.get(first + number, torch.empty(0, 2, 4)) for number in range(len(boxes))]
    same = [overlap(ours[:, None], theirs[None]) >= _SAME_BOX for ours, theirs in zip(boxes, given, strict=True)]
    return torch.stack([image.all(dim=2).any(dim=1) for image in same])


def _collect(places: Tensor, material: Material) -> Regions:
    """The regions at sorted (n, 2) images and slots."""
    bank, first = [], 0
    for batch in material.scan():
        here = places[(places[:, 0] >= first) & (places[:, 0] < first + len(batch))]
        bank.append(batch.regions[here[:, 0] - first, here[:, 1]])
        first += len(batch)
    return Regions.concatenate(bank)
