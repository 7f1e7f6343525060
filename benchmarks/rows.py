"""One row of a quality table at one seed: training, captioning and scoring, each kept so that it is done once."""

import contextlib
import json
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from pycocoevalcap.cider.cider import Cider as ToolkitCider

from sets import DataSet
from uncap.cluster.storage import Location
from uncap.models.bundle import MANIFEST, Bundle
from uncap.models.core.config import digest
from uncap.models.core.devices import best_device
from uncap.models.core.ragged import Ragged
from uncap.models.methods import Recipe, make_recipe
from uncap.models.metrics import toolkit
from uncap.models.metrics.cider import Cider
from uncap.models.metrics.graphs import graph_scores
from uncap.models.metrics.wmd import word_movers
from uncap.models.pairing.conditioning import NO_CONCEPT, Conditioning
from uncap.models.text.corpus import Corpus, CorpusConfig
from uncap.models.text.english import PREPOSITIONS
from uncap.models.text.terms import find_mentions
from uncap.models.text.vocabulary import UNKNOWN
from uncap.models.text.words import join, split
from uncap.models.vision.regions import Regions
from uncap.pipelines import evaluate
from uncap.pipelines.formats.ids import match
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from uncap.pipelines.steps.corpora import TextFiles, read_corpus
from uncap.pipelines.steps.ground import Grounded, ground
from uncap.pipelines.stored.bundles import read_bundle, write_bundle
from uncap.pipelines.train import assemble, spec_of

UNTRAINED = ("constant", "retrieval")
_UNFINISHED = {*PREPOSITIONS, "a", "an", "the", "and", "or", "but", "while", "as"}


@dataclass(frozen=True)
class Row:
    """pairs: how many of the set's to add. system: one of UNTRAINED, "trained", or a trained model that is

    "told":      given the references' concepts in place of the detector's;
    "unguarded": free to end a caption on any word.
    """

    data: DataSet
    settings: dict[str, Any]
    preset: str | None = None
    system: str = "trained"
    pairs: int = 0
    slow_metrics: tuple[str, ...] = ()

    @cached_property
    def recipe(self) -> Recipe:
        return make_recipe({"corpus.language": self.data.language} | self.settings, self.preset)

    @property
    def model(self) -> Location:
        """Rows that differ in decoding alone share a model."""
        facts = [self.data.place("images").name, *map(self.data.facts.get, ("sentences", "pairs", "dictionary"))]
        learned = self.recipe.model_dump(exclude={"decoding", "reranking"})
        return Location.of(self.data.work / "models" / digest(facts, learned, self.pairs))

    @property
    def result(self) -> Location:
        settings = self.recipe.model_dump(exclude=None if self.recipe.reranking.sentences else {"reranking"})
        key = digest(self.data.facts, settings, self.system, self.pairs, self.slow_metrics)
        return Location.of(self.data.work / "results" / f"{key}.json")

    def files(self) -> TextFiles:
        if self.recipe.build_pairing().pairs_file == "required":
            return TextFiles(pairs=self.data.file("pairs"))
        pairs = None
        if self.pairs:  # One caption each of the first images.
            records = {r.key: r.text for r in read_records(Location.of(self.data.path("pairs")), Limits()).kept}
            pairs = Location.of(self.data.work / f"pairs-{digest(self.data.facts)}-{self.pairs}.json")
            pairs.write(json.dumps(dict(sorted(records.items())[: self.pairs])).encode())
        return TextFiles(self.data.file("sentences"), pairs, dictionary=self.data.file("dictionary"))


class Scorer:
    """A set's test images and references, ready for many sets of captions."""

    def __init__(self, data: DataSet) -> None:
        self.language, store = data.facts.get("references_language", data.language), data.store("test")
        read = evaluate.read_references(Location.of(data.path("references")), Limits(), None, None, self.language)
        keys = match({name: (name,) for name in store.ids}, read.names)
        self.images = {keys[row.id]: row.regions for row in store.rows(sorted(keys))}
        self.texts = {key: read.texts[key] for key in self.images}
        self.tokens = toolkit.tokenised(self.texts, self.language)
        files = (data.file(role) for role in ("instances", "synonyms", "sentences"))
        self.extras = evaluate.Extras.read(read, *files, (), Limits())  # type: ignore[call-arg,arg-type]

    def __call__(
        self, texts: list[str], meteor: toolkit.Meteor | None = None, slow: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        captions = dict(zip(self.images, texts, strict=True))
        ours = toolkit.tokenised({image: [text] for image, text in captions.items()}, self.language)
        scores, later = toolkit.score_tokens(ours, self.tokens, meteor), list(ours)[len(ours) // 2 :]
        second, _ = ToolkitCider().compute_score(*({i: side[i] for i in later} for side in (self.tokens, ours)))
        written = [tuple(split(text)) for text in texts]
        figures = scores.overall | {"second half": float(second), "Distinct": len(set(written)) / len(written)}
        figures["Copied"] = sum(words in (self.extras.corpus or ()) for words in written) / len(written)
        figures["Unfinished"] = sum(bool(words) and words[-1] in _UNFINISHED for words in written) / len(written)
        if self.extras.chair:
            boxed = {image: held for image, held in self.extras.instances.items() if image in captions}
            figures |= self.extras.chair.score(captions, self.texts, boxed)
        figures |= word_movers(captions, self.texts) if "WMD" in slow else {}
        figures |= graph_scores(captions, self.texts) if "Graph" in slow and self.language == "en" else {}
        return {"figures": figures, "each": list(scores.cider.values()), "captions": captions}


def constant_caption(grounded: Grounded) -> str:
    """Of an even sample of the corpus, the sentence that agrees best with the rest."""
    corpus = grounded.text.corpus
    tokens, _ = corpus.tokens().take(torch.arange(0, len(corpus), len(corpus) // 20_000 + 1)).padded()
    cider, others = Cider.of(tokens[:, None]), tokens[:: len(tokens) // 1500 + 1]
    known = tokens[(tokens != UNKNOWN).all(dim=1) & ((tokens > 0).sum(dim=1) <= 16)][:, :16]
    # A rough round against a few sentences leaves the candidates that are worth the whole sample.
    for references, kept in ((others[::15], 200), (others, 1)):
        known = known[:: len(known) // 4000 + 1]
        agreement = torch.cat([_agreement(cider, part, references) for part in known.split(20)])
        known = known[agreement.topk(min(kept, len(known))).indices]
    return join(corpus.vocabulary.decode(known[0][known[0] > 0].tolist()))


def _agreement(cider: Cider, candidates: torch.Tensor, references: torch.Tensor) -> torch.Tensor:
    scores = cider(candidates[:, None], references[None])
    return (scores * (scores < 9.99)).mean(dim=1)  # A sentence is no reference for itself.


def retrieved_captions(row: Row, grounded: Grounded, scorer: Scorer) -> list[str]:
    """Of the sentences that fit an image best, the one that agrees best with the others."""
    corpus, config, grounding = grounded.text.corpus, row.recipe.reranking, grounded.grounding
    datastore, captions = grounded.datastore(corpus.tokens(), grounded.mentions, config.sentences), []
    for regions in scorer.images.values():
        [near] = datastore.neighbours(grounding.term_scores(grounding.sight(Regions.stack([regions])).logits), config)
        candidates = [datastore.tokens.row(number) for number in near[:20].tolist()]
        best = candidates[int(datastore.agreement(candidates, near).argmax())]
        captions.append(join(corpus.vocabulary.decode(token for token in best if token != UNKNOWN)))
    return captions


def told_captions(bundle: Bundle, scorer: Scorer) -> list[str]:
    """An image's concepts are those that most of its references name, the commoner in the corpus first on a tie."""
    terms, count, captions = bundle.grounding.terms, bundle.recipe.model_dump()["pairing"]["concepts"], []
    rows = []
    for texts in scorer.texts.values():
        named = find_mentions(Corpus(texts, CorpusConfig(min_words=1, max_words=500)), terms).values
        votes = torch.bincount(named, minlength=len(terms))
        rows.append(votes.argsort(descending=True, stable=True)[: min(count, len(named.unique()))].tolist())
    conditioning = Conditioning(
        Regions.stack([image[:1] for image in scorer.images.values()]), Ragged.of(rows).padded(NO_CONCEPT)[0]
    )
    for part in torch.arange(len(conditioning)).split(64):
        beams = bundle.search(conditioning[part], bundle.recipe.decoding)
        captions += [bundle.spelling.write(bundle.vocabulary.decode(found[0].tokens)) for found in beams]
    return captions


class RowRunner:
    """A worker. It trains in its own process, with the loop that Ray Train runs."""

    def __init__(self) -> None:
        self._grounded: dict[str, Grounded] = {}
        self._scorers: dict[str, Scorer] = {}
        self._meteors: dict[str, toolkit.Meteor] = {}
        self._open = contextlib.ExitStack()

    def grounded(self, row: Row) -> Grounded:
        recipe, files, kinds = row.recipe, row.files(), row.recipe.build_pairing().term_kinds
        key = digest(row.data.facts, str(files), kinds, recipe.corpus.model_dump(), recipe.pairing.max_terms)
        if key not in self._grounded:
            store = row.data.store("images")
            recent = dict(list(self._grounded.items())[-3:])
            self._grounded = recent | {key: ground(store, store.ids, read_corpus(files, recipe, Limits()), kinds)}
        return self._grounded[key]

    def bundle(self, row: Row) -> Bundle:
        if not (row.model / MANIFEST).exists():
            grounded, recipe, start = self.grounded(row), row.recipe, time.monotonic()
            examples = grounded.examples(recipe)
            kept = recipe.model_copy(update={"reranking": make_recipe({}).reranking})  # For any row that reranks.
            training = recipe.begin_training(spec_of(grounded), examples, best_device())
            for _ in training.steps():
                pass
            facts = {
                "last_epoch": training.history[-1],
                "history": training.history,
                "seconds": time.monotonic() - start,
            }
            write_bundle(assemble(kept, grounded, examples, training.learner.state_dict(), facts), row.model)
        bundle = replace(read_bundle(row.model), recipe=row.recipe)
        if row.recipe.reranking.sentences:
            return bundle
        return replace(bundle, datastore=replace(bundle.datastore, tokens=Ragged.empty(0)))

    def __call__(self, rows: list[Row]) -> int:
        """Rows that share a model come together, so that no two workers train it."""
        for row in rows:
            if (key := digest(row.data.facts)) not in self._scorers:
                self._scorers[key] = Scorer(row.data)
            scorer, facts = self._scorers[key], {}
            if row.system == "constant":
                texts = [constant_caption(self.grounded(row))] * len(scorer.images)
            elif row.system == "retrieval":
                texts = retrieved_captions(row, self.grounded(row), scorer)
            else:
                bundle = self.bundle(row)
                if row.system == "told":
                    texts = told_captions(bundle, scorer)
                else:
                    bundle = replace(bundle, unfinished=()) if row.system == "unguarded" else bundle
                    texts = [caption.text for caption in bundle.caption(list(scorer.images.values()))]
                facts = {"Coverage": bundle.facts["training_coverage"], "seconds": bundle.facts["seconds"]}
                rewards = [epoch["held_out_reward"] for epoch in bundle.facts["history"] if "held_out_reward" in epoch]
                facts |= (
                    {"Reward before": rewards[row.recipe.training.epochs - 1], "Reward": rewards[-1]} if rewards else {}
                )
            if "METEOR" in row.slow_metrics and scorer.language not in self._meteors:
                self._meteors[scorer.language] = self._open.enter_context(toolkit.open_meteor(scorer.language))
            result = scorer(
                texts, self._meteors[scorer.language] if "METEOR" in row.slow_metrics else None, row.slow_metrics
            )
            row.result.write(json.dumps(result | {"figures": result["figures"] | facts}).encode())
        return len(rows)
