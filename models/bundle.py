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
from uncap.models.decoding.corrections import Corrections
from uncap.models.decoding.keywords import content_words
from uncap.models.decoding.request import Known, Request
from uncap.models.decoding.reranking import Reranker
from uncap.models.decoding.search import beam_search
from uncap.models.decoding.steering import Candidates, Steering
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

Status = Literal["ok", "low_confidence", "nothing_detected", "unreadable"]

_STYLE_GUIDANCE = 1.0
_OWN_VOTE = 0.5  # A retrieved sentence agrees with itself in full, which says little.


@dataclass(frozen=True)
class Caption:
    """Where nothing was detected or read, the text is empty and the confidence 0. tags: only if they were wanted."""

    status: Status
    text: str = ""
    score: float | None = None
    alternatives: list[tuple[str, float]] = field(default_factory=list)
    regions: list[Detection] = field(default_factory=list)
    reason: str | None = None
    confidence: float = 0.0
    tags: list[str] = field(default_factory=list)


class Draft(NamedTuple):
    """candidates: texts and their scores, best first. signals: what the confidence is worked out from.
    final: the caption that a person gave this very image.
    """

    candidates: Candidates
    regions: list[Detection]
    signals: tuple[float, float]
    tags: list[str]
    final: str | None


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
    corrections: Corrections | None = None

    def saved(self) -> dict[str, Saved]:
        names = ("grounding", "captioner", "datastore", "calibration", "corrections")
        parts = {name: getattr(self, name) for name in names}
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
        corrections = Corrections.restored(parts["corrections"]) if "corrections" in parts else None
        return cls(recipe, vision, facts, datastore, grounding, captioner, calibration, corrections)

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

    def with_corrections_of(self, older: Bundle) -> Bundle:
        """A model that replaces another keeps what people have reviewed."""
        if older.corrections is None:
            return self
        names, ours, theirs = list(self.datastore.style_names), self.vision.get("encoder"), older.vision.get("encoder")
        styles = [names.index(name) if name in names else None for name in older.datastore.style_names]
        styles = [0, *styles[1:]] if not names or not styles else styles
        return replace(
            self, corrections=older.corrections.carried(styles, bool(ours and theirs and ours.same_as(theirs)))
        )

    def calibrated(self, images: Sequence[Features]) -> Bundle:
        """On images of its field, of which it needs no caption."""
        drafts = replace(self, corrections=None).draft(images, Request.of(self.recipe.decoding))
        return replace(self, calibration=Calibration.of(torch.tensor([d.signals for d in drafts if d.candidates])))

    def caption(
        self, images: Sequence[Features], request: Request | None = None, known: Sequence[Known] | None = None
    ) -> list[Caption]:
        request = request or Request.of(self.recipe.decoding)
        drafts, decoding = self.draft(images, request, known), request.decoding
        if decoding.translate:
            english = [draft.candidates[0] if draft.candidates else ("", 0.0) for draft in drafts]
            texts = translate([text for text, _ in english], decoding.translate, decoding.translator)
            translated = zip(drafts, texts, english, strict=True)
            drafts = [d._replace(candidates=[(text, e[1])] if d.candidates else []) for d, text, e in translated]
        return [self._finish(draft, request) for draft in drafts]

    def _finish(self, draft: Draft, request: Request) -> Caption:
        candidates, confidence = draft.candidates, self._confidence(*draft.signals)
        if request.options["tags"] and draft.tags:
            candidates = [(", ".join(draft.tags), candidates[0][1] if candidates else 0.0)]
        elif draft.final:
            best = candidates[0][1] if candidates else 0.0
            candidates, confidence = [(draft.final, best), *(c for c in candidates if c[0] != draft.final)], 1.0
        if not candidates:
            return Caption("nothing_detected", reason="nothing that the model knows was found in it")
        (text, score), *others = [(request.framed(text), score) for text, score in candidates]
        caption = Caption("ok", text, score, others, draft.regions, None, confidence, draft.tags)
        if confidence < (least := request.options["min_confidence"] or 0):
            return replace(caption, status="low_confidence", reason=f"its confidence is under {least:g}")
        return caption

    @cached_property
    def _confidence(self) -> Calibration:
        kind = kind_of(self.vision["encoder"]) if "encoder" in self.vision else None
        floor = LOGIT_SCALE * kind.unrelated if kind and issubclass(kind, Encoder) else None
        return self.calibration or Calibration.usual(len(self.datastore) > 0, floor)

    @cached_property
    def steering(self) -> Steering:
        return Steering(self.datastore, self.recipe.corpus.language)

    @torch.inference_mode()
    def draft(self, images: Sequence[Features], request: Request, known: Sequence[Known] | None = None) -> list[Draft]:
        self.steering.check(request)
        drafts, known = [], known or [Known()] * len(images)
        for start in range(0, len(images), BATCH):
            batch, about = images[start : start + BATCH], known[start : start + BATCH]
            features = {role: Regions.stack([image[role] for image in batch]) for role in self.vision}
            drafts += self._draft(Seen(features, self.grounding, self.steering.bias(request, about)), request, about)
        return drafts

    def _draft(self, seen: Seen, request: Request, known: Sequence[Known]) -> list[Draft]:
        steering, style = self.steering, self.steering.style(request)
        near = self.datastore.neighbours(seen, self.recipe.reranking) if len(self.datastore.matcher) else None
        voters = near if len(self.datastore) else None
        found, regions = self._propose(seen, steering.decoding(request), style, voters)
        finals = self.corrections.final(seen, known, style) if self.corrections else [None] * len(found)
        like = self.corrections.like(seen, style) if self.corrections and voters else [[] for _ in found]
        drafts = []
        for image, candidates in enumerate(found):
            support, tags, facts = candidates[0][1] if candidates else 0.0, [], known[image].facts
            if candidates:
                blocked = BlockList(request.decoding.blocked)
                candidates += [(text, support) for text, _ in like[image] if not blocked.hits(split(text))]
                candidates = steering.styled(steering.fitting(candidates, request), request)
                if voters:
                    neighbours = voters.sentences[image], voters.weights[image]
                    candidates, support = self._rerank(candidates, *neighbours, like[image])
                if request.keywords:
                    named = [region.term for region in regions[image]]
                    found_tags = steering.keywords(*(side.tolist() for side in neighbours)) if voters else named
                    tags = steering.tags(found_tags or content_words(candidates[0][0]), request, facts)
                candidates = steering.worded(candidates, request, facts)
            signals = (support, float(near.familiarity[image]) if near else 0.0)
            drafts.append(Draft(candidates, regions[image], signals, tags, finals[image]))
        return drafts

    def _propose(
        self, seen: Seen, decoding: DecodingConfig, style: int, voters: Neighbours | None
    ) -> tuple[list[Candidates], list[list[Detection]]]:
        """Each image's candidates, none if nothing shows in it, and its regions."""
        pairing = self.recipe.build_pairing()
        shown = pairing.condition(seen, self.datastore) if self.captioner else None
        if shown:
            found = self.search(replace(shown, styles=torch.full((len(shown),), style)), decoding, voters)
        else:
            found = self._retrieve(voters, decoding)
        if shown and "terms" in pairing.needs and self.grounding:
            regions = in_corpus_terms(self.grounding, shown.regions)
            visible = list(map(bool, regions))
        else:
            visible = next(iter(seen.features.values())).mask.any(dim=1).tolist()
            regions = self._objects(seen) or [[] for _ in found]
        return [candidates if shows else [] for candidates, shows in zip(found, visible, strict=True)], regions

    def _objects(self, seen: Seen) -> list[list[Detection]]:
        grounding = self.grounding
        return in_corpus_terms(grounding, top_terms(seen.terms, grounding, SceneConfig()).regions) if grounding else []

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self.datastore.sentences, self.captioner.tokenizer if self.captioner else None)

    @cached_property
    def _style_biases(self) -> torch.Tensor:
        styles, count = self.datastore.styles, len(self.datastore.style_names)
        assert styles is not None
        return torch.stack([self.reranker.style_bias(styles == style) for style in range(count)])

    def search(
        self, conditioning: Conditioning, decoding: DecodingConfig, near: Neighbours | None = None
    ) -> list[Candidates]:
        """Each image's beams, as text."""
        assert self.captioner
        device, guidance = self.captioner.feature_mean.device, self.recipe.reranking.guidance
        bias = guidance * self.reranker.logit_bias(near) if near and guidance else None
        if near and conditioning.styles is not None and len(self.datastore.style_names) > 1:
            bias = _STYLE_GUIDANCE * self._style_biases[conditioning.styles] + (0 if bias is None else bias)
        beams = beam_search(self.captioner, conditioning.to(device), decoding, bias)
        return [[(self.captioner.tokenizer.decode(beam.tokens), beam.score) for beam in image] for image in beams]

    def _retrieve(self, near: Neighbours | None, decoding: DecodingConfig) -> list[Candidates]:
        """The nearest sentences that are allowed, of the length that is asked for if there are any."""
        assert near
        blocked, found = BlockList(decoding.blocked), []
        for numbers, weights in zip(near.sentences, near.weights, strict=True):
            words = {
                text: split(text) for text in map(self.datastore.sentences.__getitem__, numbers[weights > 0].tolist())
            }
            allowed = [text for text in words if not blocked.hits(words[text])]
            fitting = [text for text in allowed if decoding.min_words <= len(words[text]) <= decoding.max_words]
            found.append([(text, 0.0) for text in (fitting or allowed)[: decoding.beams]])
        return found

    def _rerank(
        self, candidates: Candidates, neighbours: torch.Tensor, weights: torch.Tensor, corrected: Candidates
    ) -> tuple[Candidates, float]:
        """Also gives the winner's agreement with the neighbours, and with the `corrected` captions of like images."""
        texts = [text for text, _ in candidates]
        votes = self.reranker.agreement(texts, neighbours)
        if not self.captioner:
            votes[torch.arange(len(votes)), votes.argmax(dim=1)] *= _OWN_VOTE
        agreement, config = votes @ weights.double(), self.recipe.reranking
        scores = torch.tensor([score for _, score in candidates], dtype=torch.float64)
        if config.unsupported:
            scores -= config.unsupported * self.reranker.unsupported(texts, neighbours, weights)
        if corrected:
            references, shares = zip(*corrected, strict=True)
            theirs = self.reranker.agreement_with(texts, references) @ torch.tensor(shares, dtype=torch.float64)
            agreement = (1 - sum(shares)) * agreement + theirs
        scored = list(zip(texts, (scores + config.weight * agreement).tolist(), agreement.tolist(), strict=True))
        scored.sort(key=lambda candidate: -candidate[1])
        return [(text, score) for text, score, _ in scored], scored[0][2]
