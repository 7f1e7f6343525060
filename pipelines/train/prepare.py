"""A corpus and its training images, with whatever a recipe needs of them: terms, embeddings, or both."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.errors import InputError
from uncap.models.core.ragged import Ragged, even_sample
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.matched.expansion import Expansion
from uncap.models.matchers import matcher_called
from uncap.models.matching.base import Embeddings, MatchingConfig, MatchingInputs
from uncap.models.matching.datastore import SentenceDatastore
from uncap.models.methods import Recipe
from uncap.models.pairing.base import PairingInputs
from uncap.models.pairing.conditioning import CaptionerSpec
from uncap.models.pairing.pairs import VectorBank
from uncap.models.text.tokenizers import TOKENIZERS, Tokenizer
from uncap.models.training.examples import Examples
from uncap.models.vision.base import Features, Role, VisionIdentity
from uncap.models.vision_models import load_encoder
from uncap.pipelines.progress import count
from uncap.pipelines.stored.bank import FiledVectors, write_vectors
from uncap.pipelines.stored.parts import Parts
from uncap.pipelines.train.corpora import Text
from uncap.pipelines.train.embed import embed_sentences
from uncap.pipelines.train.ground import Grounded

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES = 256
_TEXTLESS = 50_000  # The sentences that can be retrieved where none of their text is kept.


@dataclass(frozen=True)
class TrainingImages:
    """vision: the models that the bundle will read. parts: what they gave of the images, if there are any."""

    vision: Mapping[Role, VisionIdentity]
    parts: Parts | None = None
    ids: Sequence[str] = ()
    precision: str = "auto"
    """The encoder's, for the sentences."""

    @classmethod
    def of(cls, parts: Parts) -> TrainingImages:
        vision = {role: store.model.completed() for role, store in parts.stores.items()}
        return cls(vision, parts, parts.ids)

    def inputs(self) -> dict[str, Any]:
        if self.parts is None:
            return {"encoder": {"source": self.vision["encoder"].weights, "hash": self.vision["encoder"].checksum}}
        facts = {"source": self.parts.location.uri, "count": len(self.ids), "hash": self.parts.digest(self.ids)}
        return {"images": facts}

    def sample(self, most: int) -> list[Features]:
        if self.parts is None or not self.ids:
            return []
        return list(self.parts.features([self.ids[place] for place in even_sample(len(self.ids), most).tolist()]))


def embed(images: TrainingImages, text: Text, config: MatchingConfig, cluster: Cluster | None) -> Embeddings:
    """The images are those that have a caption, and then an even sample of the others."""
    sentences = embed_sentences(images.vision["encoder"], text.corpus.sentences, config, cluster, images.precision)
    most, partners = config.images, torch.full((len(sentences),), -1)
    typical = load_encoder(images.vision["encoder"], images.precision, torch.device("cpu")).typical_image()
    if images.parts is None or not images.ids or not most:
        return Embeddings(
            sentences, torch.empty(0, sentences.shape[1]), partners, torch.empty(0, dtype=torch.long), typical
        )
    partners = text.partners(images.ids)
    places = torch.cat([partners[partners >= 0], even_sample(len(images.ids), most)]).unique()
    rows = images.parts.stores["encoder"].rows([images.ids[place] for place in places.tolist()])
    found = torch.stack([row.embedding for row in rows])
    shown, found = places[found.any(dim=1)], found[found.any(dim=1)]
    if not len(shown):
        raise InputError(f"{images.parts.location} has no image with anything in it to train on. Extract some into it.")
    partners = torch.where(torch.isin(partners, shown), torch.searchsorted(shown, partners), -1)
    return Embeddings(sentences, found.float(), partners, shown, typical)


def _bank(folder: Location | None, batches: Iterable[Tensor]) -> VectorBank:
    if folder is None:
        return torch.cat(list(batches))
    return FiledVectors(folder, [write_vectors(folder / f"{n}.bin", batch) for n, batch in enumerate(batches)])


@dataclass(frozen=True)
class Prepared:
    text: Text
    images: TrainingImages
    grounded: Grounded | None
    embeddings: Embeddings | None
    _datastores: dict[Any, SentenceDatastore] = field(default_factory=dict)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return TOKENIZERS[self.text.corpus.config.tokens].learn(self.text.corpus)

    @cached_property
    def tokens(self) -> Ragged:
        return self.tokenizer.encode(self.text.corpus.sentences)

    @cached_property
    def partners(self) -> Tensor:
        return self.text.partners(self.images.ids)

    def matching_inputs(self, recipe: Recipe) -> MatchingInputs:
        terms = self.grounded.found_terms() if self.grounded else None
        return MatchingInputs(recipe.matching, self.text.corpus, terms, self.embeddings)

    def datastore(self, recipe: Recipe) -> SentenceDatastore:
        """With its sentences' text, even where the bundle is to keep none."""
        limit = recipe.reranking.sentences
        if not limit and not recipe.trains:
            raise InputError(f"{recipe.method} answers with the sentences that it keeps. Raise reranking.sentences.")
        retrieves = recipe.build_pairing().retrieves
        kept, with_terms = limit or _TEXTLESS * bool(retrieves), retrieves == "terms"
        if (key := (recipe.matching, kept, with_terms)) not in self._datastores:
            self._datastores.clear()
            kind = matcher_called(recipe.matching.by)
            self._datastores[key] = SentenceDatastore.of(kind, self.matching_inputs(recipe), kept, with_terms)
        return self._datastores[key]

    def with_sentences(self, bundle: Bundle) -> Bundle:
        """With as many as its recipe keeps, and the word support that is learned from them."""
        images = self.embeddings.images if self.embeddings else None
        bundle = replace(bundle, datastore=self.datastore(bundle.recipe)).with_word_support(images)
        keeps_images = bundle.lexicon and bundle.recipe.reranking.expansion
        bundle = replace(bundle.with_order(self.text.corpus.texts), pairs=self._pairs if keeps_images else None)
        return bundle if bundle.recipe.reranking.sentences else bundle.without_sentences()

    @cached_property
    def _pairs(self) -> Corrections | None:
        """The sentences of --pairs with their images' embeddings, for the lessons that they teach."""
        if not (self.embeddings and self.images.parts and (given := self.embeddings.partners >= 0).any()):
            return None
        rows, entries = self.embeddings.partners[given], self.images.parts.stores["encoder"].entries
        marks = [entries[self.images.ids[place]].fingerprint for place in self.embeddings.places[rows].tolist()]
        texts = compress(self.text.corpus.sentences, given.tolist())
        captions = [Reviewed("", mark, text) for mark, text in zip(marks, texts, strict=True)]
        return Corrections(captions, self.embeddings.images[rows].half(), self.embeddings.images.mean(dim=0))

    def expansion(self, recipe: Recipe) -> Expansion | None:
        return Expansion.of(self.embeddings) if self.embeddings and recipe.reranking.expansion else None

    def spec(self, recipe: Recipe) -> CaptionerSpec:
        if self.embeddings and "embeddings" in recipe.build_pairing().needs:
            features = self.embeddings.sentences
        else:
            assert self.images.parts
            features = next(self.images.parts.stores["detector"].rows(self.images.ids[:1])).regions.features
        terms = self.text.terms if self.grounded else ()
        return CaptionerSpec.of(features.shape[1], self.tokenizer, terms, len(self.text.corpus.style_names))

    def examples(self, recipe: Recipe, bank: Location | None = None, cluster: Cluster | None = None) -> Examples:
        """Their bank goes into that folder, or else stays in memory."""
        corpus, partners = self.text.corpus, self.partners
        if unused := sum(map(bool, corpus.images)) - int((partners >= 0).sum()):
            log.warning(f"{count(unused, 'sentence')} of --pairs are about images that are not among these.")
        terms = self.grounded.term_inputs(bank, cluster) if self.grounded else None
        inputs = PairingInputs(terms, self.embeddings, partial(_bank, bank))
        repeats = torch.where(partners >= 0, 1 if all(corpus.images) else recipe.corpus.pair_repeats, 1)
        examples = Examples.of(self.tokens, recipe.build_pairing().pair(inputs), corpus.held_out(), repeats)
        if not len(examples.training):
            raise InputError(f"{recipe.method} found an image for no sentence. Loosen its pairing settings.")
        return replace(examples, styles=torch.tensor(corpus.styles)) if corpus.style_names else examples

    def facts(self, examples: Examples | None) -> dict[str, Any]:
        facts = {
            "sentences_file": self.text.source.name,
            "trained_sentences": len(examples.training.unique()) if examples else 0,
            "images": len(self.images.ids) if self.grounded or (self.embeddings and len(self.embeddings.images)) else 0,
            "pairs": int((self.partners >= 0).sum()),
            "labels": self.text.labels.file.name if self.text.labels else None,
        }
        if self.grounded:
            facts["coverage"] = self.grounded.coverage.model_dump()
        if examples and examples.pairs.coverage >= 0:
            facts["training_coverage"] = float(examples.pairs.coverage)
        return facts

    def assemble(self, recipe: Recipe, weights: dict[str, Tensor] | None, facts: dict[str, Any]) -> Bundle:
        """Its confidence is not yet calibrated."""
        bundle = Bundle(recipe, self.images.vision, facts, self.datastore(recipe), expansion=self.expansion(recipe))
        if weights is not None:
            captioner = recipe.build_captioner(self.spec(recipe))
            captioner.eval().load_learned(weights)
            bundle = replace(bundle, captioner=captioner)
        return self.with_sentences(replace(bundle, grounding=self.grounded.grounding) if self.grounded else bundle)

    def calibrated(self, bundle: Bundle) -> Bundle:
        used = self.grounded or bundle.recipe.matching.images
        return bundle.calibrated(self.images.sample(_CALIBRATION_IMAGES) if used else [])
