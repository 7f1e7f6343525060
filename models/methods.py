"""The methods: each is a pairing, a captioner and their default settings. Nothing else branches on their names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import torch
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from uncap.models.captioners.base import Captioner
from uncap.models.captioners.transformer import Transformer, TransformerConfig
from uncap.models.core.config import Config, configure, flatten, keys_of, refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.detected.baselines import PairedConcepts, PseudoPairs, PseudoPairsConfig, Supervised, SupervisedConfig
from uncap.models.detected.by_terms.pairing import ByTerms, ByTermsConfig
from uncap.models.detected.classifier import ExtractorConfig
from uncap.models.detected.object_centric.pairing import ObjectCentric, ObjectCentricConfig
from uncap.models.detected.sre.concepts import ConceptsConfig
from uncap.models.detected.sre.fed_lstm import FedLstm, FedLstmConfig
from uncap.models.detected.sre.graph_align import GraphAlign, GraphAlignConfig
from uncap.models.detected.sre.graphs import Graphs
from uncap.models.detected.sre.lstm import AttentionLstm, LstmConfig
from uncap.models.detected.sre.voted import Voted, VotedConfig
from uncap.models.matched.pairing import Matched, MatchedConfig
from uncap.models.matchers import MATCHERS, matcher_called
from uncap.models.matching.base import MatchingConfig, Need
from uncap.models.matching.datastore import RerankingConfig
from uncap.models.pairing.base import Pairing, PairingConfig
from uncap.models.pairing.conditioning import CaptionerSpec
from uncap.models.search.config import DecodingConfig
from uncap.models.text.corpus import CorpusConfig
from uncap.models.training.examples import Examples
from uncap.models.training.loop import Trainer, TrainingConfig

CAPTION_TIME = ("decoding.", "reranking.")
"""The sections whose settings change no weight."""
_READ_WITH: dict[Need, tuple[str, ...]] = {
    "terms": ("corpus.encoder", "extractor.", "pairing.max_terms"),
    "embeddings": (
        "matching.images",
        "matching.embedded",
        "matching.explained",
        "matching.tolerance",
        "matching.growth",
        "reranking.expansion",
        "reranking.caution",
    ),
}
_READ_WITH_A_CAPTIONER = (
    "pairing.",
    "captioner.",
    "training.",
    "decoding.length_penalty",
    "decoding.no_repeat",
    "reranking.guidance",
    "reranking.shortlist",
)


class Recipe(Config):
    """Every setting that decides what is learned from a store and a corpus, and how captions are then written."""

    method: str
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed of the first weights, the order of the sentences, the mining and the dropout."""
    corpus: CorpusConfig = CorpusConfig()
    extractor: ExtractorConfig = ExtractorConfig()
    matching: MatchingConfig = MatchingConfig()
    pairing: PairingConfig
    captioner: Config
    training: TrainingConfig = TrainingConfig()
    decoding: DecodingConfig = DecodingConfig()
    reranking: RerankingConfig = RerankingConfig()

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return configure(type(self), self.model_dump(), settings)

    def reads(self, key: str) -> bool:
        """Whether this setting has any effect with this method and this way of matching."""
        if key not in _keys_of(type(self)):
            return False
        if key == "matching.term_weight":
            return len(matcher_called(self.matching.by).needs) > 1
        needed = {need for need, keys in _READ_WITH.items() if key.startswith(keys)}
        if key in ("reranking.agreement", "reranking.repetition"):
            return self._method.pairing is Matched and self.trains
        return needed <= self.needs if needed else self.trains or not key.startswith(_READ_WITH_A_CAPTIONER)

    def read_among(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if self.reads(key)}

    @model_serializer(mode="wrap", when_used="json")
    def _stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Runs, sweeps and bundles store only the settings that are read."""
        stored = {}
        for name, value in dump(self).items():
            if not isinstance(value, dict):
                stored[name] = value
            elif read := {key: one for key, one in value.items() if self.reads(f"{name}.{key}")}:
                stored[name] = read
        return stored

    @property
    def _method(self) -> "Method":
        return METHODS[self.method].matching_by(self.matching.by)

    @property
    def needs(self) -> frozenset[Need]:
        return matcher_called(self.matching.by).needs | (self._method.pairing.needs if self.trains else frozenset())

    @property
    def trains(self) -> bool:
        return self._method.captioner is not None

    @property
    def takes_styles(self) -> bool:
        return not self.trains or getattr(self._method.captioner, "learns_styles", False)

    def build_pairing(self) -> Pairing[Any]:
        return self._method.pairing(self.pairing)

    def build_captioner(self, spec: CaptionerSpec) -> Captioner:
        """A captioner with the seed's first weights, on the CPU."""
        assert self._method.captioner is not None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            return self._method.captioner(self.captioner, spec)

    def begin_training(self, spec: CaptionerSpec, examples: Examples, device: torch.device) -> Trainer:
        return Trainer(self.build_captioner(spec), examples, self.training, self.seed, device)


@cache
def _keys_of(recipe: type[Recipe]) -> frozenset[str]:
    return frozenset(keys_of(recipe))


@dataclass(frozen=True)
class Method:
    """Without a captioner, it answers with the corpus's own sentences. by_terms: what it is without an encoder."""

    recipe: type[Recipe]
    pairing: type[Pairing[Any]]
    captioner: Callable[[Any, CaptionerSpec], Captioner] | None
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    by_terms: "Method | None" = None

    @property
    def settings(self) -> frozenset[str]:
        """Their names, whatever it matches by."""
        return _keys_of(self.recipe) | (self.by_terms.settings if self.by_terms else frozenset())

    def matching_by(self, by: str | None) -> "Method":
        return self.by_terms if self.by_terms and by and "embeddings" not in matcher_called(by).needs else self


class MatchedRecipe(Recipe):
    method: str = "matched"
    corpus: CorpusConfig = CorpusConfig(tokens="subwords", max_words=200, max_vocabulary=3000, max_texts=200_000)
    matching: MatchingConfig = MatchingConfig(by="embeddings")
    pairing: MatchedConfig = MatchedConfig()
    captioner: TransformerConfig = TransformerConfig(encoder_layers=0, dropout=0, sampled_softmax=128)
    training: TrainingConfig = TrainingConfig(
        epochs=3, max_epoch=18_000, batch_size=150, optimiser="muon", learning_rate=0.01, schedule="linear"
    )
    decoding: DecodingConfig = DecodingConfig(beams=24, no_repeat=0)
    reranking: RerankingConfig = RerankingConfig(
        sentences=200_000,
        neighbours=250,
        temperature=1.5,
        discount=1.0,
        guidance=0,
        shortlist=256,
        weight=10.0,
        unsupported=1.0,
        hub_weight=0.75,
        expansion=0.3,
        expansion_if_shared=True,
        agreement=15.0,
        repetition=0.75,
    )


class ByTermsRecipe(Recipe):
    method: str = "matched"
    pairing: ByTermsConfig = ByTermsConfig()
    captioner: TransformerConfig = TransformerConfig(encoder_layers=0)
    decoding: DecodingConfig = DecodingConfig(beams=24)
    reranking: RerankingConfig = RerankingConfig(sentences=50_000)


class RetrievalRecipe(MatchedRecipe):
    method: str = "retrieval"
    decoding: DecodingConfig = DecodingConfig(beams=48)
    reranking: RerankingConfig = MatchedRecipe().reranking.model_copy(
        update={"unsupported": 0.0, "shortlist": None, "temperature": 3.0, "discount": 0.0}
    )


class ObjectCentricRecipe(Recipe):
    method: str = "object-centric"
    pairing: ObjectCentricConfig = ObjectCentricConfig()
    captioner: TransformerConfig = TransformerConfig()


class SupervisedRecipe(Recipe):
    method: str = "supervised"
    pairing: SupervisedConfig = SupervisedConfig()
    captioner: TransformerConfig = TransformerConfig(encoder_layers=0)


class PseudoPairsRecipe(Recipe):
    method: str = "pseudo-pairs"
    pairing: PseudoPairsConfig = PseudoPairsConfig()
    captioner: TransformerConfig = TransformerConfig()


class FineRecipe(Recipe):
    method: str = "sre-fine"
    pairing: VotedConfig = VotedConfig(frequency_weight=1.0, prepositions=True, dropped=0.15, added=1)
    captioner: LstmConfig = LstmConfig()


class CoarseRecipe(FineRecipe):
    method: str = "sre-coarse"
    captioner: LstmConfig = LstmConfig(grain="coarse")


class GraphAlignRecipe(Recipe):
    method: str = "graph-align"
    pairing: ConceptsConfig = ConceptsConfig()
    captioner: GraphAlignConfig = GraphAlignConfig(grain="none")


class PairedLstmRecipe(Recipe):
    method: str = "paired-lstm"
    pairing: SupervisedConfig = SupervisedConfig(max_terms=1000, concepts=20, frequency_weight=0.6)
    captioner: FedLstmConfig = FedLstmConfig(grain="none")


# OC, section 4.
_OC_PAPER: dict[str, Any] = {
    "corpus": {"min_words": 5, "max_words": 20, "max_vocabulary": 100_000, "split_paragraphs": False},
    "captioner": {
        "width": 512,
        "feed_forward": 2048,
        "heads": 8,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "feature_noise": 0,
    },
    "training": {
        "epochs": 30,
        "min_epoch": 1,
        "max_epoch": None,
        "batch_size": 100,
        "learning_rate": 5e-4,
        "schedule": "steps",
        "weight_decay": 0,
        "label_smoothing": 0,
        "max_gradient_norm": None,
    },
    "decoding": {"beams": 5, "min_words": 1, "max_words": 20, "length_penalty": 0, "no_repeat": 0},
}

# SRE, section V-A. It does not say how long self-critical training lasts.
_SRE_PAPER: dict[str, Any] = {
    "corpus": {"max_vocabulary": 100_000},
    "pairing": {"concepts": 20, "dropped": 0, "added": 0, "prepositions": True},
    "captioner": {
        "width": 512,
        "heads": 8,
        "feed_forward": 2048,
        "views": 30,
        "attention_width": 350,
        "residual": False,
    },
    "training": {
        "epochs": 15,
        "self_critical_epochs": 15,
        "min_epoch": 1,
        "max_epoch": None,
        "batch_size": 50,
        "learning_rate": 4e-4,
        "self_critical_rate": 4e-4,
        "self_critical_samples": 1,
        "schedule": "constant",
        "momentum": 0.8,
        "weight_decay": 0,
        "label_smoothing": 0,
    },
    "decoding": {"beams": 5, "min_words": 1, "max_words": 20, "length_penalty": 0, "no_repeat": 0},
}


_UNVOTED = {"pairing": VotedConfig(voters=0).model_dump()}
"""The defaults where nobody votes: a detector's own concepts need more noise in training, and hold no prepositions."""
_UNVOTED_PAPER = _SRE_PAPER | {"pairing": _UNVOTED["pairing"] | _SRE_PAPER["pairing"]}


def _oc_paper(**pairing: Any) -> dict[str, Any]:
    return {"paper": _OC_PAPER | {"pairing": pairing}}


METHODS = {
    "matched": Method(MatchedRecipe, Matched, Transformer, by_terms=Method(ByTermsRecipe, ByTerms, Transformer)),
    "retrieval": Method(RetrievalRecipe, Matched, None),
    "object-centric": Method(
        ObjectCentricRecipe,
        ObjectCentric,
        Transformer,
        _oc_paper(shown=None, attributes=False, relationships=False, richer="add"),
    ),
    "sre-fine": Method(FineRecipe, Voted, AttentionLstm, {"paper": _UNVOTED_PAPER}),
    "sre-coarse": Method(CoarseRecipe, Voted, AttentionLstm, {"paper": _UNVOTED_PAPER}),
    "supervised": Method(SupervisedRecipe, Supervised, Transformer, _oc_paper(regions=36, concepts=0)),
    "pseudo-pairs": Method(PseudoPairsRecipe, PseudoPairs, Transformer, _oc_paper(shown=None)),
    "graph-align": Method(GraphAlignRecipe, Graphs, GraphAlign, {"paper": _SRE_PAPER}),
    "paired-lstm": Method(PairedLstmRecipe, PairedConcepts, FedLstm, {"paper": _SRE_PAPER | {"pairing": {}}}),
}
DEFAULT_METHOD = "matched"


def method_called(name: str) -> Method:
    if name not in METHODS:
        raise refuse_unknown("method", name, list(METHODS))
    return METHODS[name]


def make_recipe(settings: Mapping[str, Any], preset: str | None = None) -> Recipe:
    """The settings over the preset over the defaults of the method that they name."""
    name = str(settings.get("method", DEFAULT_METHOD))
    method = method_called(name)
    if preset is not None and preset not in method.presets:
        having = [other for other in METHODS if preset in METHODS[other].presets]
        if having:
            raise InputError(f"{name} has no preset called {preset}. Add --method {' or '.join(having)}.")
        raise refuse_unknown("preset", preset, sorted({key for m in METHODS.values() for key in m.presets}))
    by = flatten(settings).get("matching.by")
    unvoted = method.pairing is Voted and flatten(settings).get("pairing.voters") == 0
    layers = (_UNVOTED if unvoted else {}, method.presets[preset] if preset else {}, settings)
    recipe = configure(method.matching_by(by and str(by)).recipe, *layers)
    matcher_called(recipe.matching.by)
    unnamed = not any("decoding.min_words" in flatten(layer) for layer in layers)
    if unnamed and recipe.corpus.min_words < recipe.decoding.min_words:  # Or short texts would be kept in vain.
        return recipe.with_settings({"decoding.min_words": recipe.corpus.min_words})
    return recipe


def known_settings() -> list[str]:
    """Those of every method."""
    return sorted({key for method in METHODS.values() for key in method.settings})


def defaults_for(settings: Mapping[str, Any]) -> Recipe:
    """The defaults of the method that these dotted settings choose. Only `method` and `matching.by` choose one."""
    return make_recipe({key: settings[key] for key in ("method", "matching.by") if key in settings})


def without_unread(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the settings that only other methods read. A misspelt one stays, for `make_recipe` to refuse."""
    recipe, known = defaults_for(settings), known_settings()
    return {key: value for key, value in settings.items() if recipe.reads(key) or key not in known}


def _choices_that_read(key: str, instead_of: str) -> list[str]:
    """As they are written on the command line, those of the same method first."""
    choices = []
    for name in sorted(METHODS, key=lambda name: name != instead_of):
        ways = [by for by in MATCHERS if defaults_for({"method": name, "matching.by": by}).reads(key)]
        if name == instead_of:
            choices += [f"matching.by={by}" for by in ways]
        elif defaults_for({"method": name}).reads(key):
            choices.append(f"--method {name}")
        elif ways and METHODS[name].by_terms:
            choices.append(f"--method {name} matching.by={ways[0]}")
    return choices


def refuse_unread(recipe: Recipe, keys: Iterable[str]) -> None:
    """A setting is never passed over in silence, and never changes the method."""
    for key in keys:
        if key not in (known := known_settings()):
            raise refuse_unknown("setting", key, known)
        if not recipe.reads(key):
            choices = ", ".join(_choices_that_read(key, recipe.method))
            raise InputError(
                f"{recipe.method}, matching by {recipe.matching.by}, does not read the setting {key}. "
                + (f"Leave it out, or choose a method that does: {choices}." if choices else "Leave it out.")
            )
