"""From a batch of images to each one's ranked candidates: retrieval, search, reranking, and the user's wishes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

from uncap.models.captioners.base import Captioner
from uncap.models.decoding.config import DecodingConfig
from uncap.models.decoding.corrections import Corrections
from uncap.models.decoding.keywords import content_words
from uncap.models.decoding.request import Known, Request
from uncap.models.decoding.reranking import Reranker
from uncap.models.decoding.search import beam_search
from uncap.models.decoding.steering import Candidates, Steering
from uncap.models.matching.base import Seen
from uncap.models.matching.datastore import Neighbours, RerankingConfig, SentenceDatastore
from uncap.models.matching.expansion import Expansion
from uncap.models.matching.grounding import Grounding
from uncap.models.matching.naming import Detection, in_corpus_terms
from uncap.models.pairing.base import Pairing
from uncap.models.pairing.conditioning import Conditioning
from uncap.models.pairing.whole_images import SceneConfig, top_terms
from uncap.models.text.blocking import BlockList
from uncap.models.text.words import split
from uncap.models.vision.base import Features

_STYLE_GUIDANCE = 1.0
_OWN_VOTE = 0.5  # A retrieved sentence agrees with itself in full, which says little.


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
class Drafter:
    """The parts of one bundle."""

    pairing: Pairing[Any]
    reranking: RerankingConfig
    steering: Steering
    datastore: SentenceDatastore
    grounding: Grounding | None
    captioner: Captioner | None
    corrections: Corrections | None
    expansion: Expansion | None

    @torch.inference_mode()
    def __call__(self, features: Features, request: Request, known: Sequence[Known]) -> list[Draft]:
        steering, style = self.steering, self.steering.style(request)
        own = Seen(features, None)
        if self.expansion:
            features = {**features, "encoder": self.expansion(features["encoder"], self.reranking.expansion)}
        seen = Seen(features, self.grounding, steering.bias(request, known))
        near = self.datastore.neighbours(seen, self.reranking) if len(self.datastore.matcher) else None
        voters = near if len(self.datastore) else None
        found, regions = self._propose(seen, steering.decoding(request), style, voters)
        finals = self.corrections.final(own, known, style) if self.corrections else [None] * len(found)
        like = self.corrections.like(own, style) if self.corrections and voters else [[] for _ in found]
        supports = [candidates[0][1] if candidates else 0.0 for candidates in found]
        found = [self._widened(candidates, request, theirs) for candidates, theirs in zip(found, like, strict=True)]
        if voters:
            found, supports = self._rerank(found, voters, like)
        drafts, familiarity = [], near.familiarity.tolist() if near else [0.0] * len(found)
        for image, (candidates, final, about) in enumerate(zip(found, finals, known, strict=True)):
            tags = []
            if request.keywords and (candidates or final):
                keywords = [region.term for region in regions[image]]
                if voters:
                    keywords = steering.keywords(voters.sentences[image].tolist(), voters.weights[image].tolist())
                # Where a person has had to correct the caption, its neighbours were wrong too.
                keywords = content_words(final or candidates[0][0]) if final or not keywords else keywords
                tags = steering.tags(keywords, request, about.facts)
            signals = (supports[image], familiarity[image])
            drafts.append(
                Draft(steering.worded(candidates, request, about.facts), regions[image], signals, tags, final)
            )
        return drafts

    def _widened(self, found: Candidates, request: Request, like: Candidates) -> Candidates:
        """With the corrections of like images, and held to the length and style that are asked for."""
        if not found:
            return []
        blocked = BlockList(request.decoding.blocked if like else ())
        offered = [(text, found[0][1]) for text, _ in like if not blocked.hits(split(text))]
        return self.steering.styled(self.steering.fitting(found + offered, request), request)

    def _propose(
        self, seen: Seen, decoding: DecodingConfig, style: int, voters: Neighbours | None
    ) -> tuple[list[Candidates], list[list[Detection]]]:
        """Each image's candidates, none if nothing shows in it, and its regions."""
        pairing = self.pairing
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
        device, guidance = self.captioner.feature_mean.device, self.reranking.guidance
        bias = guidance * self.reranker.logit_bias(near) if near and guidance else None
        if near and conditioning.styles is not None and len(self.datastore.style_names) > 1:
            bias = _STYLE_GUIDANCE * self._style_biases[conditioning.styles] + (0 if bias is None else bias)
        size = self.reranking.shortlist
        shortlist = self.reranker.shortlist(near, size) if near and size else None
        beams = beam_search(self.captioner, conditioning.to(device), decoding, bias, shortlist)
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
        self, found: Sequence[Candidates], near: Neighbours, corrected: Sequence[Candidates]
    ) -> tuple[list[Candidates], list[float]]:
        """Also gives each winner's agreement with its neighbours, and with the `corrected` captions of like images."""
        texts, config = [[text for text, _ in candidates] for candidates in found], self.reranking
        votes, unsupported = self.reranker.votes(texts, near)
        if not self.captioner:
            own = votes.argmax(dim=2, keepdim=True)
            votes.scatter_(2, own, _OWN_VOTE * votes.gather(2, own))
        agreement = (votes * near.weights[:, None]).sum(dim=2)
        for row, ours, like in zip(agreement, texts, corrected, strict=True):
            if ours and like:
                references, shares = zip(*like, strict=True)
                theirs = self.reranker.agreement_with(ours, references) @ torch.tensor(shares, dtype=torch.float64)
                row[: len(ours)].mul_(1 - sum(shares)).add_(theirs)
        padded = [[score for _, score in some] + [-torch.inf] * (votes.shape[1] - len(some)) for some in found]
        scores = torch.tensor(padded, dtype=torch.float64) - config.unsupported * unsupported
        scores, order = (scores + config.weight * agreement).sort(dim=1, descending=True, stable=True)
        ranked = [
            [(ours[place], score) for place, score in zip(places[: len(ours)], row, strict=False)]
            for ours, places, row in zip(texts, order.tolist(), scores.tolist(), strict=True)
        ]
        return ranked, agreement.gather(1, order[:, :1])[:, 0].tolist()
