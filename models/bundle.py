"""The model bundle: all that captioning needs, and the one path from an image's features to its caption."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch

from uncap.models.captioners.base import BATCH, Captioner
from uncap.models.core.saved import Saved
from uncap.models.decoding.confidence import Calibration
from uncap.models.decoding.config import DecodingConfig
from uncap.models.decoding.reranking import Reranker
from uncap.models.decoding.search import beam_search
from uncap.models.matching.base import Seen
from uncap.models.matching.datastore import Neighbours, SentenceDatastore
from uncap.models.matching.embeddings import LOGIT_SCALE
from uncap.models.matching.grounding import Grounding
from uncap.models.matching.naming import Detection, in_corpus_terms
from uncap.models.methods import Recipe
from uncap.models.pairing.conditioning import CaptionerSpec, Conditioning
from uncap.models.pairing.whole_images import SceneConfig, top_terms
from uncap.models.text.blocking import BlockList
from uncap.models.text.translation import translate
from uncap.models.text.words import split
from uncap.models.vision.base import Features, Role, VisionIdentity
from uncap.models.vision.encoders.base import Encoder
from uncap.models.vision.regions import Regions
from uncap.models.vision.registry import kind_of

Status = Literal["ok", "nothing_detected", "unreadable"]

_OWN_VOTE = 0.5  # A retrieved sentence agrees with itself in full, which says little.


@dataclass(frozen=True)
class Caption:
    """The text is empty, and the confidence 0, unless the status is "ok"."""

    status: Status
    text: str = ""
    score: float | None = None
    alternatives: list[tuple[str, float]] = field(default_factory=list)
    regions: list[Detection] = field(default_factory=list)
    reason: str | None = None
    confidence: float = 0.0


class Draft(NamedTuple):
    """candidates: texts and their scores, best first. signals: what the confidence is worked out from."""

    candidates: list[tuple[str, float]]
    regions: list[Detection]
    signals: tuple[float, float]


@dataclass(frozen=True)
class Bundle:
    """vision: the models whose features it reads. facts: what it was trained on and how that went, for people."""

    recipe: Recipe
    vision: Mapping[Role, VisionIdentity]
    facts: dict[str, Any]
    datastore: SentenceDatastore
    grounding: Grounding | None = None
    captioner: Captioner | None = None
    calibration: Calibration | None = None

    def saved(self) -> dict[str, Saved]:
        parts = {name: getattr(self, name) for name in ("grounding", "captioner", "datastore", "calibration")}
        return {name: part.saved() for name, part in parts.items() if part is not None}

    @classmethod
    def restored(
        cls, recipe: Recipe, models: Sequence[VisionIdentity], facts: dict[str, Any], parts: Mapping[str, Saved]
    ) -> Bundle:
        vision = {kind_of(model).role: model for model in models}
        grounding = Grounding.restored(parts["grounding"], vision["detector"].name) if "grounding" in parts else None
        captioner = None
        if saved := parts.get("captioner"):
            captioner = recipe.build_captioner(CaptionerSpec.restored(saved, grounding.terms if grounding else ()))
            captioner.eval().load_learned(saved.tensors)
        calibration = Calibration.restored(parts["calibration"]) if "calibration" in parts else None
        datastore = SentenceDatastore.restored(parts["datastore"], grounding)
        return cls(recipe, vision, facts, datastore, grounding, captioner, calibration)

    def to(self, device: torch.device) -> Bundle:
        """Moves the captioner. The rest stays on the CPU."""
        if self.captioner:
            self.captioner.to(device)
        return self

    def warmed(self) -> Bundle:
        """Builds now what the first caption would."""
        if len(self.datastore):
            self.reranker.agreement(self.datastore.sentences[:1], torch.zeros(1, dtype=torch.long))
        return self

    def calibrated(self, images: Sequence[Features]) -> Bundle:
        """On images of its field, of which it needs no caption."""
        signals = [draft.signals for draft in self.draft(images, self.recipe.decoding) if draft.candidates]
        return replace(self, calibration=Calibration.of(torch.tensor(signals)))

    def caption(self, images: Sequence[Features], decoding: DecodingConfig | None = None) -> list[Caption]:
        decoding = decoding or self.recipe.decoding
        captions = list(map(self._finish, self.draft(images, decoding)))
        if decoding.translate:
            texts = translate([caption.text for caption in captions], decoding.translate, decoding.translator)
            captions = [replace(one, text=text, alternatives=[]) for one, text in zip(captions, texts, strict=True)]
        return captions

    def _finish(self, draft: Draft) -> Caption:
        if not draft.candidates:
            return Caption("nothing_detected", reason="nothing that the model knows was found in it")
        (text, score), *others = draft.candidates
        return Caption("ok", text, score, others, draft.regions, confidence=self._confidence(*draft.signals))

    @cached_property
    def _confidence(self) -> Calibration:
        kind = kind_of(self.vision["encoder"]) if "encoder" in self.vision else None
        floor = LOGIT_SCALE * kind.unrelated if kind and issubclass(kind, Encoder) else None
        return self.calibration or Calibration.usual(len(self.datastore) > 0, floor)

    @torch.inference_mode()
    def draft(self, images: Sequence[Features], decoding: DecodingConfig) -> list[Draft]:
        batches = (images[start : start + BATCH] for start in range(0, len(images), BATCH))
        stacked = ({role: Regions.stack([image[role] for image in batch]) for role in self.vision} for batch in batches)
        return [draft for features in stacked for draft in self._draft(Seen(features, self.grounding), decoding)]

    def _draft(self, seen: Seen, decoding: DecodingConfig) -> list[Draft]:
        pairing, config = self.recipe.build_pairing(), self.recipe.reranking
        near = self.datastore.neighbours(seen, config) if len(self.datastore.matcher) else None
        voters = near if len(self.datastore) else None
        shown = pairing.condition(seen, self.datastore) if self.captioner else None
        found = self.search(shown, decoding, voters) if shown else self._retrieve(near, decoding)
        if shown and "terms" in pairing.needs and self.grounding:
            regions = in_corpus_terms(self.grounding, shown.regions)
            visible = list(map(bool, regions))
        else:
            visible = next(iter(seen.features.values())).mask.any(dim=1).tolist()
            regions = self._objects(seen) or [[] for _ in found]
        drafts = []
        for image, candidates in enumerate(found):
            candidates = candidates if visible[image] else []
            support = candidates[0][1] if candidates else 0.0
            if voters and candidates:
                candidates, support = self._rerank(candidates, voters.sentences[image], voters.weights[image])
            drafts.append(Draft(candidates, regions[image], (support, float(near.familiarity[image]) if near else 0.0)))
        return drafts

    def _objects(self, seen: Seen) -> list[list[Detection]]:
        grounding = self.grounding
        return in_corpus_terms(grounding, top_terms(seen.terms, grounding, SceneConfig()).regions) if grounding else []

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self.datastore.sentences, self.captioner.tokenizer if self.captioner else None)

    def search(
        self, conditioning: Conditioning, decoding: DecodingConfig, near: Neighbours | None = None
    ) -> list[list[tuple[str, float]]]:
        """Each image's beams, as text."""
        assert self.captioner
        device, guidance = self.captioner.feature_mean.device, self.recipe.reranking.guidance
        bias = guidance * self.reranker.logit_bias(near) if near and guidance else None
        beams = beam_search(self.captioner, conditioning.to(device), decoding, bias)
        return [[(self.captioner.tokenizer.decode(beam.tokens), beam.score) for beam in image] for image in beams]

    def _retrieve(self, near: Neighbours | None, decoding: DecodingConfig) -> list[list[tuple[str, float]]]:
        """The nearest sentences that are allowed, of the length that is asked for if there are any."""
        assert near
        blocked, found = BlockList(decoding.blocked), []
        for numbers in near.sentences.tolist():
            words = {text: split(text) for text in map(self.datastore.sentences.__getitem__, numbers)}
            allowed = [text for text in words if not blocked.hits(words[text])]
            fitting = [text for text in allowed if decoding.min_words <= len(words[text]) <= decoding.max_words]
            found.append([(text, 0.0) for text in (fitting or allowed)[: decoding.beams]])
        return found

    def _rerank(
        self, candidates: list[tuple[str, float]], neighbours: torch.Tensor, weights: torch.Tensor
    ) -> tuple[list[tuple[str, float]], float]:
        """Also gives the winner's agreement with the neighbours."""
        votes = self.reranker.agreement([text for text, _ in candidates], neighbours)
        if not self.captioner:
            votes[torch.arange(len(votes)), votes.argmax(dim=1)] *= _OWN_VOTE
        gains, weight = (votes @ weights.double()).tolist(), self.recipe.reranking.weight
        scored = [(text, score + weight * gain, gain) for (text, score), gain in zip(candidates, gains, strict=True)]
        scored.sort(key=lambda candidate: -candidate[1])
        return [(text, score) for text, score, _ in scored], scored[0][2]
