"""The model bundle: all that captioning needs, and the one path from an image's features to its caption."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor

from uncap.models.captioners.base import BATCH, Captioner
from uncap.models.core.errors import InputError
from uncap.models.core.saved import Saved
from uncap.models.core.threads import batches, side_by_side
from uncap.models.detected.drafting import RegionNamer
from uncap.models.detected.grounding import Grounding
from uncap.models.drafting.confidence import Calibration
from uncap.models.drafting.corrections import Corrections
from uncap.models.drafting.drafter import Draft, Drafter, Word
from uncap.models.matched.expansion import Expansion
from uncap.models.matched.field import Field
from uncap.models.matched.lexicon import Lexicon
from uncap.models.matched.matcher import LOGIT_SCALE, EmbeddingMatcher
from uncap.models.matched.paragraphs.drafting import ParagraphDrafter
from uncap.models.matched.paragraphs.kinship import Kinship
from uncap.models.matched.paragraphs.order import Order
from uncap.models.matched.phrasing import Phrasing
from uncap.models.matched.support import WordSupport
from uncap.models.matchers import matcher_called
from uncap.models.matching.datastore import SentenceDatastore
from uncap.models.methods import Recipe
from uncap.models.pairing.conditioning import CaptionerSpec
from uncap.models.text.corpus import WholeText
from uncap.models.text.translation import translate
from uncap.models.vision.base import Features, Role, VisionIdentity, stacked
from uncap.models.vision.regions import Detection
from uncap.models.vision_models import kind_of, unrelated_cosine
from uncap.models.wording.controlled import Keyword
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.steering import Steering

Status = Literal["ok", "low_confidence", "nothing_detected", "unreadable"]
_OPTIONAL: dict[str, Any] = {
    "calibration": Calibration,
    "corrections": Corrections,
    "pairs": Corrections,
    "expansion": Expansion,
    "lexicon": Lexicon,
    "phrasing": Phrasing,
    "order": Order,
    "kinship": Kinship,
}
_UNFAMILIAR = "the picture is outside the field that this model knows"
NO_CAPTION = "the picture was marked as having no usable caption"
_TOGETHER = 0.7  # A caption's words tend to be right or wrong together, so their plain product would be too low.
_FEWEST_IMAGES, _FEWEST_TAUGHT = 16, 30
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Caption:
    """Where nothing was read, detected or supported, the text is empty and the confidence 0.

    tags: only if they were wanted. words: from a model with word support. fingerprint: the hash of the image's file.
    """

    status: Status
    text: str = ""
    score: float | None = None
    alternatives: list[tuple[str, float]] = field(default_factory=list)
    regions: list[Detection] = field(default_factory=list)
    reason: str | None = None
    confidence: float = 0.0
    tags: list[str] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    fingerprint: str = ""
    reviewed: bool = False
    """Whether a person has corrected or approved the text, or marked the picture as having no usable caption."""
    keywords: list[Keyword] | None = None
    """From a controlled vocabulary, best first; None if none was given. `tags` are then their terms and parents."""
    keywords_only: bool = False
    """No model described the picture: the text is just the keywords, with commas between."""
    passed: bool = False
    """Whether a check lets the text go out unread."""
    embedding: str = ""
    """The image's, as float16 in base64. Only for a review page, which chooses typical pictures by it."""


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
    expansion: Expansion | None = None
    lexicon: Lexicon | None = None
    phrasing: Phrasing | None = None
    order: Order | None = None
    kinship: Kinship | None = None
    pairs: Corrections | None = None

    def saved(self) -> dict[str, Saved]:
        parts = {name: getattr(self, name) for name in ("grounding", "captioner", "datastore", *_OPTIONAL)}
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
        matcher = matcher_called(parts["datastore"].document["matcher"])
        datastore = SentenceDatastore.restored(matcher, parts["datastore"], grounding)
        optional: dict[str, Any] = {
            name: kind.restored(parts[name]) for name, kind in _OPTIONAL.items() if name in parts
        }
        return cls(recipe, vision, facts, datastore, grounding, captioner, **optional)

    def with_word_support(self, images: Tensor | None = None) -> Bundle:
        """With a lexicon and phrasing learned from its sentences. A model without an encoder or text is unchanged."""
        sentences, matcher = self.datastore.sentences, self._embeddings
        if not (sentences and matcher):
            return self
        images = self.expansion.images if images is None and self.expansion else images
        of_style = torch.zeros(len(sentences)) if self.datastore.styles is None else self.datastore.styles
        styles = [(of_style == style).nonzero()[:, 0] for style in of_style.unique()]
        lexicon = Lexicon.of(sentences, styles, matcher, images)
        if images is not None and len(images) >= _FEWEST_IMAGES:
            lexicon = WordSupport(lexicon, matcher).calibrated(images)
        encode = self.captioner.tokenizer.encode if self.captioner else lexicon.encode
        texts = [[sentences[number] for number in style.tolist()] for style in styles]
        return replace(self, lexicon=lexicon, phrasing=Phrasing.of(texts, lexicon, encode))

    def with_order(self, texts: Sequence[WholeText]) -> Bundle:
        """With what the corpus's texts of several sentences show. It needs its lexicon and its sentences for that."""
        return replace(self, order=Order.of(texts, self.datastore, self.lexicon) if texts and self.lexicon else None)

    def without_sentences(self) -> Bundle:
        """With no text of the corpus. Of its words and phrases, it keeps those that several sentences share."""
        whole = self if self.lexicon else self.with_word_support()
        lexicon, phrasing, sentences = whole.lexicon, whole.phrasing, self.datastore.sentences
        return replace(
            self,
            datastore=replace(self.datastore, sentences=()),
            pairs=None,
            lexicon=lexicon.without_rare_words() if lexicon else None,
            phrasing=phrasing.without_rare_runs() if phrasing else None,
            kinship=Kinship.of(sentences, lexicon) if lexicon and sentences else self.kinship,
        )

    def to(self, device: torch.device) -> Bundle:
        """Moves the captioner. The rest stays on the CPU."""
        if self.captioner:
            self.captioner.to(device)
        return self

    def warmed(self) -> Bundle:
        """Builds now what the first caption would."""
        self.drafter.warm()
        return self

    def calibrated(self, images: Sequence[Features]) -> Bundle:
        """With its confidence calibrated on these images of its field. It needs no caption of them."""
        if self.lexicon and images:  # Word support gives the confidence, so nothing need be written.
            parts = (stacked(images[part], self.vision) for part in batches(len(images), BATCH, _CPU))
            familiarity = torch.cat([self.drafter.familiarity(part) for part in parts])
            return replace(self, calibration=Calibration.of(torch.stack([0 * familiarity, familiarity], dim=1)))
        sentences = replace(self, corrections=None, pairs=None, order=None)
        drafts = sentences.draft(images, Request.of(self.recipe.decoding, {"guess": True}))
        return replace(self, calibration=Calibration.of(torch.tensor([d.signals for d in drafts if d.candidates])))

    def caption(
        self, images: Sequence[Features], request: Request | None = None, known: Sequence[ImageFacts] | None = None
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
        if draft.final == "":
            return Caption("low_confidence", reason=NO_CAPTION, reviewed=True)
        candidates, confidence = draft.candidates, self._confidence(*draft.signals)
        if draft.words is not None:
            confidence = round(math.prod(word.support for word in draft.words) ** _TOGETHER * draft.in_field, 4)
        if request.options["tags"] and draft.tags:
            candidates = [(", ".join(draft.tags), candidates[0][1] if candidates else 0.0)]
        elif draft.final:
            best = candidates[0][1] if candidates else 0.0
            candidates, confidence = [(draft.final, best), *(c for c in candidates if c[0] != draft.final)], 1.0
        if not (candidates or draft.declined):
            return Caption("nothing_detected", reason="nothing that the model knows was found in it")
        if draft.in_field < 0.5 and not (request.options["guess"] or draft.final):
            return Caption("low_confidence", reason=_UNFAMILIAR)
        if draft.declined:
            return Caption("low_confidence", reason=draft.declined)
        (text, score), *others = [(request.framed(text), score) for text, score in candidates]
        words = [] if request.decoding.translate else draft.words or []
        caption = Caption("ok", text, score, others, draft.regions, None, confidence, draft.tags, words)
        caption = replace(caption, reviewed=bool(draft.final))
        if confidence < (least := request.options["min_confidence"] or 0):
            return replace(caption, status="low_confidence", reason=f"its confidence is under {least:g}")
        return caption

    @property
    def _embeddings(self) -> EmbeddingMatcher | None:
        """The matcher that word support is worked out with. The papers' methods have none, and stay as published."""
        return self.datastore.matcher.by_embeddings if self.recipe.build_pairing().retrieves == "embeddings" else None

    @cached_property
    def _confidence(self) -> Calibration:
        floor = LOGIT_SCALE * unrelated_cosine(self.vision["encoder"]) if "encoder" in self.vision else None
        return self.calibration or Calibration.usual(len(self.datastore) > 0, floor)

    @cached_property
    def drafter(self) -> Drafter:
        recipe = self.recipe
        steering = Steering(self.datastore, recipe.corpus.language, self.order.leaning if self.order else None)
        # A bundle of format 2 has no lexicon, but may have the sentences to learn one from.
        whole, matcher = self if self.lexicon else self.with_word_support(), self._embeddings
        field = None
        if matcher:
            taught = sum(len(given.captions) for given in (self.corrections, self.pairs) if given) >= _FEWEST_TAUGHT
            field = Field(matcher, unrelated_cosine(self.vision["encoder"]), self.calibration, self.expansion, taught)
        namer = RegionNamer(self.grounding) if self.grounding else None
        parts = (self.datastore, namer, self.captioner, self.corrections, self.expansion, field)
        if not (whole.lexicon and whole.phrasing and matcher):
            return Drafter(recipe.build_pairing(), recipe.reranking, steering, *parts)
        support = WordSupport(whole.lexicon, matcher)
        learned = (support, whole.phrasing, self.pairs, self.order, self.kinship)
        return ParagraphDrafter(recipe.build_pairing(), recipe.reranking, steering, *parts, *learned)

    def check(self, request: Request) -> None:
        """Refuses what this model cannot do."""
        self.drafter.steering.check(request)
        if request.options["length"] == "paragraph" and not isinstance(self.drafter, ParagraphDrafter):
            cause = (
                "was saved without its sentences by an older release"
                if self._embeddings
                else f"is of the method {self.recipe.method}, matched by {self.recipe.matching.by}"
            )
            raise InputError(
                f"--length paragraph needs word support, and this model has none: it {cause}. "
                "Take --length long, or train again with the default method."
            )

    def draft(
        self, images: Sequence[Features], request: Request, known: Sequence[ImageFacts] | None = None
    ) -> list[Draft]:
        self.check(request)
        given, device = (
            known or [ImageFacts()] * len(images),
            self.captioner.feature_mean.device if self.captioner else _CPU,
        )

        def drafts(part: slice) -> list[Draft]:
            return self.drafter(stacked(images[part], self.vision), request, given[part])

        parts = batches(len(images), BATCH, device)
        if len(parts) > 1:
            self.warmed()  # Or each thread would build its own.
        return list(chain(*side_by_side(drafts, parts, device)))
