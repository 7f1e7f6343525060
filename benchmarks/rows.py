"""One row of a quality table at one seed: training, captioning and scoring, each kept so that it is done once."""

import contextlib
import json
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from safetensors.torch import load, save

from concepts import TestConcepts
from scoring import Scorer, area_under_curve, sure_over_unsure
from sets import DataSet
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.config import digest
from uncap.models.core.devices import best_device
from uncap.models.detected.sre.voted import Voted
from uncap.models.methods import Recipe, make_recipe
from uncap.models.metrics import toolkit
from uncap.models.metrics.cider import Cider
from uncap.models.text.corpus import Corpus
from uncap.models.text.tokenizers import Words
from uncap.models.text.vocabulary import UNKNOWN
from uncap.models.training.examples import Examples
from uncap.models.vision.base import Role
from uncap.models.wording.request import Request
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from uncap.pipelines.train.choice import roles_of
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.prepare import Prepared, TrainingImages
from uncap.pipelines.train.stage import prepare

_FACTS = {"Coverage": "training_coverage", "seconds": "seconds"}


@dataclass(frozen=True)
class Row:
    """pairs: how many of the set's to add; "all"; or "only" for all and no other sentences.
    strangers: a set of another field. calibrated: whether its confidence is wanted.
    system: "constant", "trained", or a trained model that is

    "told":      given the references' concepts in place of the detector's;
    "unguarded": free to end a caption on any word.

    at_test: the settings that take effect only once it is trained.
    """

    data: DataSet
    settings: dict[str, Any]
    preset: str | None = None
    system: str = "trained"
    pairs: int | str = 0
    slow_metrics: tuple[str, ...] = ()
    calibrated: bool = False
    strangers: DataSet | None = None
    at_test: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def recipe(self) -> Recipe:
        return make_recipe({"corpus.language": self.data.language} | self.settings | self.at_test, self.preset)

    @property
    def roles(self) -> list[Role]:
        return [] if self.system == "constant" else roles_of(self.recipe)

    @cached_property
    def trained(self) -> "Row":
        return replace(self, at_test={})

    @property
    def model(self) -> Location:
        """Rows that differ in decoding alone share a model."""
        facts = [*(self.data.place("images", role).name for role in self.trained.roles), str(self.files())]
        learned = self.trained.recipe.model_dump(exclude={"decoding", "reranking"})
        return Location.of(self.data.work / "models" / digest(facts, learned))

    @property
    def result(self) -> Location:
        asked = (self.system, self.pairs, self.slow_metrics, self.calibrated, self.strangers and self.strangers.facts)
        key = digest(self.data.facts, self.recipe.model_dump(), self.model.name, asked)
        return Location.of(self.data.work / "results" / f"{key}.json")

    def files(self) -> TextFiles:
        if self.recipe.build_pairing().pairs_file == "required" or self.pairs == "only":
            return TextFiles(pairs=self.data.file("pairs"))
        pairs = self.data.file("pairs") if self.pairs == "all" else None
        if isinstance(self.pairs, int) and self.pairs:  # One caption each of the first images.
            records = {r.key: r.text for r in read_records(Location.of(self.data.path("pairs")), Limits()).kept}
            pairs = Location.of(self.data.work / f"pairs-{digest(self.data.facts)}-{self.pairs}.json")
            pairs.write(json.dumps(dict(sorted(records.items())[: self.pairs])).encode())
        dictionary = self.data.file("dictionary") if "detector" in self.roles else None
        styles = {name: Location.of(self.data.root / file) for name, file in self.data.facts.get("styles", {}).items()}
        return TextFiles(styles or self.data.file("sentences"), pairs, dictionary=dictionary)


def constant_caption(corpus: Corpus) -> str:
    """Of an even sample of the corpus, the sentence that agrees best with the rest."""
    tokenizer = Words.learn(corpus)
    tokens, _ = tokenizer.encode(corpus.sentences[:: len(corpus) // 20_000 + 1]).padded()
    cider, others = Cider.of(tokens[:, None]), tokens[:: len(tokens) // 1500 + 1]
    known = tokens[(tokens != UNKNOWN).all(dim=1) & ((tokens > 0).sum(dim=1) <= 16)][:, :16]
    # A rough round against a few sentences leaves the candidates that are worth the whole sample.
    for references, kept in ((others[::15], 200), (others, 1)):
        known = known[:: len(known) // 4000 + 1]
        scores = torch.cat([cider.pairwise(part, references) for part in known.split(200)])
        agreement = (scores * (scores < 9.99)).mean(dim=1)  # A sentence is no reference for itself.
        known = known[agreement.topk(min(kept, len(known))).indices]
    return tokenizer.decode(known[0][known[0] > 0].tolist())


def train(
    recipe: Recipe, prepared: Prepared, examples: Examples | None = None
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """In this process, with the loop that Ray Train runs. Gives the weights and the bundle's facts."""
    start, examples = time.monotonic(), examples or prepared.examples(recipe)
    training = recipe.begin_training(prepared.spec(recipe), examples, best_device())
    for _ in training.steps():
        pass
    facts = {"last_epoch": training.history[-1], "history": training.history, "seconds": time.monotonic() - start}
    return training.learner.learned(), facts | prepared.facts(examples)


class RowRunner:
    """A worker."""

    def __init__(self) -> None:
        self._prepared: dict[str, Prepared] = {}
        self._scorers: dict[str, Scorer] = {}
        self._meteors: dict[str, toolkit.Meteor] = {}
        self._open = contextlib.ExitStack()

    def prepared(self, row: Row) -> Prepared:
        recipe, files, kinds = row.recipe, row.files(), row.recipe.build_pairing().term_kinds
        shared = recipe.model_dump(include={"corpus": True, "matching": True, "pairing": {"max_terms"}})
        if (key := digest(row.data.facts, str(files), kinds, shared, row.roles)) not in self._prepared:
            images, recent = TrainingImages.of(row.data.parts("images", *row.roles)), [*self._prepared.items()][-3:]
            self._prepared = dict(recent) | {key: prepare(images, read_corpus(files, recipe, Limits()), recipe)}
        return self._prepared[key]

    def bundle(self, row: Row) -> Bundle:
        prepared, weights, facts = self.prepared(row), row.model / "weights.safetensors", row.model / "facts.json"
        if not row.recipe.trains:
            return prepared.assemble(row.recipe, None, {})
        if not facts.exists():
            learned, found = train(row.trained.recipe, self.prepared(row.trained))
            weights.write(save(learned))
            facts.write(json.dumps(found).encode())
        return prepared.assemble(row.recipe, load(weights.read()), json.loads(facts.read()))

    def captions(self, row: Row, scorer: Scorer) -> tuple[list[str], list[float], dict[str, float]]:
        """The fullest captions, as with --guess; also their confidences, and figures of the model."""
        if row.system == "constant":
            corpus = read_corpus(row.files(), make_recipe({}), Limits()).corpus
            return [constant_caption(corpus)] * len(scorer.ids), [], {}
        bundle, images = self.bundle(row), list(row.data.parts("test", *row.roles).features(scorer.ids))
        facts = {name: bundle.facts[key] for name, key in _FACTS.items() if key in bundle.facts}
        if rewards := [e["held_out_reward"] for e in bundle.facts.get("history", ()) if "held_out_reward" in e]:
            facts |= {"Reward before": rewards[row.recipe.training.epochs - 1], "Reward": rewards[-1]}
        if loss := bundle.facts.get("last_epoch", {}).get("held_out_loss"):
            facts["Loss"] = loss
        if row.system == "told":
            concepts = TestConcepts(bundle, scorer)
            texts = concepts.captions(concepts.true())
            return texts, [], facts | concepts.figures(concepts.true(), texts)
        if row.system == "unguarded" and bundle.captioner:
            bundle.captioner.tokenizer.unfinished.zero_()
        bundle = self.prepared(row).calibrated(bundle) if row.calibrated else bundle
        request = Request.of(bundle.recipe.decoding, {"guess": True})
        captions = bundle.caption(images, request)
        confidences = [caption.confidence for caption in captions]
        if row.strangers:
            others = bundle.caption(list(row.strangers.parts("test", *row.roles).features()), request)
            facts["Strangers"] = area_under_curve(confidences, [caption.confidence for caption in others])
        texts = [caption.text for caption in captions]
        if isinstance(bundle.drafter.pairing, Voted):
            concepts = TestConcepts(bundle, scorer)
            facts |= concepts.figures(concepts.extracted(images), texts)
        return texts, confidences, facts

    def __call__(self, rows: list[Row]) -> int:
        """Rows that share a model come together, so that no two workers train it."""
        for row in rows:
            if (key := digest(row.data.facts)) not in self._scorers:
                self._scorers[key] = Scorer(row.data)
            scorer, meteor = self._scorers[key], None
            texts, confidences, facts = self.captions(row, scorer)
            if "METEOR" in row.slow_metrics:
                if scorer.language not in self._meteors:
                    self._meteors[scorer.language] = self._open.enter_context(toolkit.open_meteor(scorer.language))
                meteor = self._meteors[scorer.language]
            result = scorer(texts, meteor, row.slow_metrics)
            facts |= (
                {"Sure half": sure_over_unsure(result["each"], confidences)} if row.calibrated and confidences else {}
            )
            row.result.write(json.dumps(result | {"figures": result["figures"] | facts}).encode())
        return len(rows)
