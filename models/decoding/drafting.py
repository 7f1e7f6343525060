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
        drafts = []
        for image, (candidates, final, about) in enumerate(zip(found, finals, known, strict=True)):
            neighbours = (voters.sentences[image], voters.weights[image]) if voters else None
            candidates, support = self._ranked(candidates, request, neighbours, like[image])
            tags = []
            if request.keywords and (candidates or final):
                keywords = [region.term for region in regions[image]]
                keywords = steering.keywords(*(side.tolist() for side in neighbours)) if neighbours else keywords
                # Where a person has had to correct the caption, its neighbours were wrong too.
                keywords = content_words(final or candidates[0][0]) if final or not keywords else keywords
                tags = steering.tags(keywords, request, about.facts)
            signals = (support, float(near.familiarity[image]) if near else 0.0)
            drafts.append(
                Draft(steering.worded(candidates, request, about.facts), regions[image], signals, tags, final)
            )
        return drafts

    def _ranked(
        self,
        found: Candidates,
        request: Request,
        neighbours: tuple[torch.Tensor, torch.Tensor] | None,
        like: Candidates,
    ) -> tuple[Candidates, float]:
        """Also gives the support of the best. `like` are the corrections of like images, with their weights."""
        if not found:
            return [], 0.0
        best, blocked = found[0][1], BlockList(request.decoding.blocked if like else ())
        candidates = found + [(text, best) for text, _ in like if not blocked.hits(split(text))]
        candidates = self.steering.styled(self.steering.fitting(candidates, request), request)
        return self._rerank(candidates, *neighbours, like) if neighbours else (candidates, best)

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
        agreement, config = votes @ weights.double(), self.reranking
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
