"""From a batch of images to each one's ranked candidates: retrieval, search, reranking, and the user's wishes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from uncap.models.captioners.base import Captioner
from uncap.models.drafting.corrections import Corrections
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import Neighbours, RerankingConfig, SentenceDatastore
from uncap.models.pairing.base import Pairing
from uncap.models.pairing.conditioning import Conditioning
from uncap.models.search.beams import Guide, beam_search
from uncap.models.search.config import DecodingConfig
from uncap.models.search.reranking import Reranker
from uncap.models.text.blocking import BlockList
from uncap.models.text.endings import Endings
from uncap.models.text.redactions import has_mark
from uncap.models.text.tokenizers import Words
from uncap.models.text.vocabulary import UNKNOWN
from uncap.models.text.words import split
from uncap.models.vision.base import Features
from uncap.models.vision.regions import Detection
from uncap.models.wording.keywords import content_words
from uncap.models.wording.request import ImageFacts, Request
from uncap.models.wording.steering import Candidates, Steering

if TYPE_CHECKING:
    from uncap.models.detected.drafting import RegionNamer
    from uncap.models.matched.expansion import Expansion

_STYLE_GUIDANCE = 1.0
_SHORTEST_SENTENCE = 3
_SHORT_LIST = 1000
_OWN_VOTE = 0.5  # A retrieved sentence agrees with itself in full, which says little.


class Word(NamedTuple):
    """A word as the caption spells it, and the chance that it is true of the image."""

    word: str
    support: float


class Draft(NamedTuple):
    """candidates: texts and their scores, best first. signals: what the confidence is worked out from.
    final: the caption that a person gave this very image.
    words: those that claim something, if the model has word support. declined: why it writes nothing.
    in_field: the chance that the picture is of the model's field, if the model can tell.
    """

    candidates: Candidates
    regions: list[Detection]
    signals: tuple[float, float]
    tags: list[str]
    final: str | None
    words: list[Word] | None = None
    declined: str | None = None
    in_field: float = 1.0


class Retrieved(NamedTuple):
    """A batch of images, with all that a model looks up for them before it writes.

    own: they themselves, not blended with like training images. shown: the captioner's input, if there is one.
    voters: their nearest sentences, if the model keeps any.
    """

    own: ImageFeatures
    shown: Conditioning | None
    voters: Neighbours | None
    familiarity: list[float]
    finals: Sequence[str | None]
    regions: list[list[Detection]]
    visible: list[bool]
    style: int


@dataclass(frozen=True)
class Drafter:
    """The parts of one bundle.

    namer: for a model with a detector. expansion: blends embeddings with those of like training images, by a weight.
    field: gives the chance that each image is of the model's field.
    """

    pairing: Pairing[Any]
    reranking: RerankingConfig
    steering: Steering
    datastore: SentenceDatastore
    namer: RegionNamer | None
    captioner: Captioner | None
    corrections: Corrections | None
    expansion: Expansion | None
    field: Callable[[ImageFeatures], torch.Tensor] | None

    @torch.inference_mode()
    def __call__(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> list[Draft]:
        batch = self._retrieved(features, request, known)
        drafts = self._ranked(self._proposed(batch, request), batch, request, known)
        for image, (draft, about) in enumerate(zip(drafts, known, strict=True)):
            if keywords := self._keywords(batch, image, draft, request):
                drafts[image] = draft._replace(tags=self.steering.tags(keywords, request, about.facts))
        return drafts

    def warm(self) -> None:
        """Builds now what the first caption would."""
        if len(self.datastore):
            _ = self.reranker, self.endings

    @torch.inference_mode()
    def familiarity(self, features: Features) -> torch.Tensor:
        """How well their best sentences fit the images that show anything."""
        own = ImageFeatures(features, self.namer.grounding if self.namer else None)
        return self.datastore.neighbours(self._blended(own), self.reranking).familiarity[own.visible]

    def _retrieved(self, features: Features, request: Request, known: Sequence[ImageFacts]) -> Retrieved:
        style, grounding = self.steering.style(request), self.namer.grounding if self.namer else None
        own = ImageFeatures(features, grounding, self.steering.bias(request, known))
        seen = self._blended(own)
        shown, near = self._looked_up(seen, style)
        finals = self.corrections.final(own, known, style) if self.corrections else [None for _ in known]
        familiarity = near.familiarity.tolist() if near else [0.0] * len(known)
        regions, visible = self.namer(seen, shown) if self.namer else ([[] for _ in known], seen.visible)
        voters = near if len(self.datastore) else None
        return Retrieved(own, shown, voters, familiarity, finals, regions, visible, style)

    @property
    def _blend(self) -> float:
        """The weight of each very like training image."""
        return self.reranking.expansion

    @property
    def _discount(self) -> float:
        """A short list may have only one sentence on each subject, which is then no stray one."""
        return self.reranking.discount * (len(self.datastore) >= _SHORT_LIST)

    def _blended(self, own: ImageFeatures) -> ImageFeatures:
        if not (self.expansion and self._blend):
            return own
        blended = self.expansion(own.embeddings, self._blend)
        return ImageFeatures({**own.features, "encoder": blended}, own.grounding, own.bias)

    def _looked_up(self, seen: ImageFeatures, style: int) -> tuple[Conditioning | None, Neighbours | None]:
        """The captioner's input, and the nearest sentences."""
        near = self.datastore.neighbours(seen, self.reranking) if len(self.datastore.matcher) else None
        shown = self.pairing.condition(seen, self.datastore) if self.captioner else None
        return replace(shown, styles=torch.full((len(seen.visible),), style)) if shown else None, near

    def _proposed(self, batch: Retrieved, request: Request) -> list[Candidates]:
        """Each image's fullest candidates, whether or not it supports their words."""
        decoding, style, near = self.steering.decoding(request), batch.style, batch.voters
        if not batch.shown:
            return self._retrieve(near, decoding, style)
        found = self.search(batch.shown, decoding, near, self._guide(batch))
        if self.captioner and near and not isinstance(self.captioner.tokenizer, Words):
            return [self._whole(some, near, image, decoding, style) for image, some in enumerate(found)]
        return list(map(self._sound, found))

    def _sound(self, found: Candidates, cramped: bool = False) -> Candidates:
        """The fullest captions that read well. cramped: whether a limit or a blocked word was in their way."""
        return found

    def _guide(self, batch: Retrieved) -> Guide | None:
        """For the search of the fullest captions."""
        return None

    def _whole(
        self, found: Candidates, near: Neighbours, image: int, decoding: DecodingConfig, style: int
    ) -> Candidates:
        """Those that end as the corpus's sentences do. If none does, the image's nearest sentences stand in.

        Texts of a word or two are offered in any case, since a captioner of sentences hardly ever writes one.
        """
        endings, most = self.endings[style], decoding.max_words
        cramped = most < endings.long or bool(decoding.blocked)
        whole = self._sound([(text, score) for text, score in found if endings.is_whole(text, most)], cramped)
        if whole and decoding.min_words >= _SHORTEST_SENTENCE:
            return whole
        [nearest] = self._retrieve(Neighbours(*(part[image, None] for part in near)), decoding, style)
        short = (text for text, _ in nearest if len(split(text)) < _SHORTEST_SENTENCE)
        return whole + [(text, whole[0][1]) for text in short] if whole else nearest

    def _ranked(
        self, found: Sequence[Candidates], batch: Retrieved, request: Request, known: Sequence[ImageFacts]
    ) -> list[Draft]:
        """The candidates, held to the length and style that are asked for, reranked, and worded for the user."""
        steering = self.steering
        found = [[one for one in some if not has_mark(one[0])] for some in found]  # An older model has learned some.
        found = [
            steering.styled(steering.fitting(candidates, request), request) if candidates and shows else []
            for candidates, shows in zip(found, batch.visible, strict=True)
        ]
        agreements = list(map(dict, found))
        if batch.voters:
            found, agreements = self._rerank(found, batch.voters)
        drafts, in_field = [], self.field(batch.own).tolist() if self.field else [1.0] * len(known)
        for image, about in enumerate(known):
            worded, source = steering.worded(found[image], request, about.facts)
            signals = (agreements[image].get(source, 0.0), batch.familiarity[image])
            final = batch.finals[image]
            drafts.append(Draft(worded, batch.regions[image], signals, [], final, in_field=in_field[image]))
        return drafts

    def _keywords(self, batch: Retrieved, image: int, draft: Draft, request: Request) -> list[str]:
        if not request.keywords or not (batch.visible[image] or draft.final):
            return []
        if draft.final:  # Where a person has had to correct the caption, its neighbours were wrong too.
            return content_words(draft.final)
        keywords = [region.term for region in draft.regions]
        if voters := batch.voters:
            keywords = self.steering.keywords(voters.sentences[image].tolist(), voters.weights[image].tolist())
        return keywords or content_words(draft.candidates[0][0] if draft.candidates else "")

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self.datastore.sentences, self.captioner.tokenizer if self.captioner else None)

    @cached_property
    def endings(self) -> list[Endings]:
        """Each style's."""
        return Endings.of_styles(self.datastore.sentences, self.datastore.styles, len(self.datastore.style_names))

    @cached_property
    def _style_biases(self) -> torch.Tensor:
        styles, count = self.datastore.styles, len(self.datastore.style_names)
        assert styles is not None
        return torch.stack([self.reranker.style_bias(styles == style) for style in range(count)])

    def search(
        self,
        conditioning: Conditioning,
        decoding: DecodingConfig,
        near: Neighbours | None = None,
        guide: Guide | None = None,
    ) -> list[Candidates]:
        """Each image's beams, as text."""
        assert self.captioner
        device, guidance = self.captioner.feature_mean.device, self.reranking.guidance
        bias = guidance * self.reranker.logit_bias(near) if near and guidance else None
        if near and conditioning.styles is not None and len(self.datastore.style_names) > 1:
            bias = _STYLE_GUIDANCE * self._style_biases[conditioning.styles] + (0 if bias is None else bias)
        size = self.reranking.shortlist
        shortlist = self.reranker.shortlist(near, size) if near and size else None
        beams = beam_search(self.captioner, conditioning.to(device), decoding, bias, shortlist, guide)
        decode = self.captioner.tokenizer.decode
        found = [[(decode([t for t in b.tokens if t != UNKNOWN]), b.score) for b in image] for image in beams]
        if not near or conditioning.styles is None or isinstance(self.captioner.tokenizer, Words):
            return found  # A tokenizer of whole words writes its own stop.
        endings = (self.endings[style] for style in conditioning.styles.tolist())
        return [[(own.closed(text), score) for text, score in some] for own, some in zip(endings, found, strict=True)]

    def _retrieve(self, near: Neighbours | None, decoding: DecodingConfig, style: int) -> list[Candidates]:
        """The nearest sentences that are allowed, of the length that is asked for if there are any."""
        assert near
        blocked, found = BlockList(decoding.blocked), []
        for numbers, weights in zip(near.sentences, near.weights, strict=True):
            words = {
                text: split(text) for text in map(self.datastore.sentences.__getitem__, numbers[weights > 0].tolist())
            }
            allowed = [text for text in words if not (blocked.hits(words[text]) or has_mark(text))]
            fitting = self.endings[style].within(allowed, decoding.min_words, decoding.max_words, decoding.beams)
            found.append([(text, 0.0) for text in fitting])
        return found

    def _rerank(self, found: Sequence[Candidates], near: Neighbours) -> tuple[list[Candidates], list[dict[str, float]]]:
        """Also gives each text's agreement with its neighbours."""
        texts, config = [[text for text, _ in candidates] for candidates in found], self.reranking
        votes, unsupported = self.reranker.votes(texts, near, self._discount)
        if not self.captioner:
            own = votes.argmax(dim=2, keepdim=True)
            votes.scatter_(2, own, _OWN_VOTE * votes.gather(2, own))
        agreement = (votes * near.weights[:, None]).sum(dim=2)
        padded = [[score for _, score in some] + [-torch.inf] * (votes.shape[1] - len(some)) for some in found]
        scores = torch.tensor(padded, dtype=torch.float64) - config.unsupported * unsupported
        scores, order = (scores + config.weight * agreement).sort(dim=1, descending=True, stable=True)
        ranked = [
            [(ours[place], score) for place, score in zip(places[: len(ours)], row, strict=False)]
            for ours, places, row in zip(texts, order.tolist(), scores.tolist(), strict=True)
        ]
        return ranked, [dict(zip(*row, strict=False)) for row in zip(texts, agreement.tolist(), strict=True)]
