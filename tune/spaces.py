"""Search spaces: the default one, which every method takes its own part of, and users' in YAML."""

from collections.abc import Collection, Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from uncap.cluster.storage import Location
from uncap.models.core.config import flatten
from uncap.models.core.errors import InputError
from uncap.models.methods import Recipe, refuse_unread
from uncap.pipelines.settings import parse_yaml

Space = dict[str, BaseDistribution]

BY_TERMS: dict[str, Any] = {
    "training.learning_rate": {"low": 1e-3, "high": 1e-2, "log": True},
    "training.label_smoothing": {"low": 0.0, "high": 0.2},
    "captioner.dropout": {"low": 0.0, "high": 0.3},
    "captioner.feature_noise": {"low": 0.0, "high": 1.5},
    "pairing.candidates": {"low": 1, "high": 16, "log": True},
    "pairing.concepts": {"low": 4, "high": 20},
    "pairing.shown": {"low": 2, "high": 8},
    "pairing.dropped": {"low": 0.0, "high": 0.6},
    "pairing.added": {"low": 0, "high": 8},
    "pairing.frequency_weight": {"low": 0.0, "high": 1.0},
    "decoding.length_penalty": {"low": 0.5, "high": 1.5},
}
UNTRAINED: dict[str, Any] = {
    "reranking.temperature": {"low": 0.5, "high": 6.0, "log": True},
    "reranking.hub_weight": {"low": 0.2, "high": 1.0},
    "decoding.beams": {"low": 8, "high": 64, "log": True},
}
# How far reranking trusts the matcher is left out, since the objective rests on the same matcher.
BY_EMBEDDINGS: dict[str, Any] = {
    "training.epochs": {"low": 2, "high": 6},
    "training.learning_rate": {"low": 5e-3, "high": 2e-2, "log": True},
    "captioner.feature_noise": {"low": 0.0, "high": 1.5},
    "pairing.sharpness": {"low": 0.3, "high": 2.0, "log": True},
    "decoding.length_penalty": {"low": 0.5, "high": 1.5},
}
# With corrections. None of these changes a weight, so the trials share one captioner.
CAPTIONING: dict[str, Any] = {
    "reranking.caution": {"low": -0.25, "high": 0.1},
    "reranking.temperature": {"low": 1.0, "high": 6.0, "log": True},
    "reranking.hub_weight": {"low": 0.3, "high": 1.0},
    "reranking.weight": {"low": 3.0, "high": 30.0, "log": True},
    "reranking.agreement": {"low": 0.0, "high": 40.0},
    "decoding.length_penalty": {"low": 0.5, "high": 1.5},
}
# Those that only one kind of caption reads.
_WITH_GUESS, _WITHOUT_GUESS = ("decoding.length_penalty", "reranking.agreement"), ("reranking.caution",)
# Trials share one corpus, one list of terms and one set of embeddings.
_SHARED = (
    "method",
    "corpus.",
    "extractor.",
    "pairing.max_terms",
    "decoding.blocked",
    "matching.by",
    "matching.images",
    "matching.embedded",
    "matching.explained",
    "matching.tolerance",
    "matching.growth",
)
_FORM = "Write a list of choices, or a range such as {low: 0.001, high: 0.01, log: true}."


def _distribution(key: str, given: Any, recipe: Recipe) -> BaseDistribution:
    """Every choice, and both ends of a range, must be valid, so that no trial fails for a slip of the pen."""

    def valid(value: Any) -> Any:
        changed = recipe.with_settings({key: value})
        if "terms" in recipe.needs and changed.build_pairing().term_kinds != recipe.build_pairing().term_kinds:
            raise InputError(f"{key}={value} needs other terms, and trials share one list. Run a sweep for each value.")
        return flatten(changed.model_dump())[key]

    if isinstance(given, list) and given:
        return CategoricalDistribution(list(dict.fromkeys(map(valid, given))))
    if not isinstance(given, Mapping) or not {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
        raise InputError(f"{key} has no range. {_FORM}")
    low, high, log = valid(given["low"]), valid(given["high"]), bool(given.get("log"))
    if type(low) not in (int, float) or type(high) is not type(low) or low > high or (log and low <= 0):
        raise InputError(f"{key} cannot range from {low} to {high}{' on a log scale' * log}. {_FORM}")
    return IntDistribution(low, high, log) if isinstance(low, int) else FloatDistribution(low, high, log)


def _entries(document: Any, prefix: str = "") -> dict[str, Any]:
    """Sections may be nested or dotted, as in any file of settings."""
    if not isinstance(document, Mapping) or {"low", "high"} & document.keys():
        return {prefix[:-1]: document}
    return {key: value for name, part in document.items() for key, value in _entries(part, f"{prefix}{name}.").items()}


def _usual_space(recipe: Recipe, fixed: Collection[str], reviewed: bool, guess: bool) -> Space:
    """Its ranges are widened to hold the recipe's own values, which may be a preset's."""
    pairing, values = recipe.build_pairing(), flatten(recipe.model_dump())
    usual = BY_TERMS if "terms" in pairing.needs else BY_EMBEDDINGS if recipe.trains else UNTRAINED
    if pairing.retrieves == "embeddings":
        usual = CAPTIONING if reviewed else usual
        fixed = {*fixed, *(_WITHOUT_GUESS if guess else _WITH_GUESS)}
    space = {}
    for key, given in usual.items():
        if recipe.reads(key) and key not in fixed and values[key] is not None:
            low, high = min(given["low"], values[key]), max(given["high"], values[key])
            space[key] = _distribution(key, {"low": low, "high": high, "log": given.get("log") and low > 0}, recipe)
    if not space:
        raise InputError("every setting of the default space has been fixed. Give --space, or fix fewer.")
    return space


def make_space(
    file: Location | None,
    recipe: Recipe,
    fixed: Collection[str],
    older: Space | None = None,
    reviewed: bool = False,
    guess: bool = False,
) -> Space:
    """A setting that the user has fixed is left out of the default space.

    `older` is the space of the sweep that goes on, which keeps even the settings that its method does not read.
    reviewed: whether corrections judge the trials. guess: whether the captions of --guess are judged.
    """
    if file is None:
        return _usual_space(recipe, fixed, reviewed, guess)
    entries = _entries(parse_yaml(file))
    try:
        if not entries or "" in entries:
            raise InputError(f"it maps no setting to a range. {_FORM}")
        unread = {key: one for key, one in (older or {}).items() if not recipe.reads(key)}
        refuse_unread(recipe, (key for key in entries if key not in unread))
        for key in entries:
            if key.startswith(_SHARED):
                raise InputError(
                    f"{key} cannot be searched, since trials share one corpus. Run a sweep for each value."
                )
        return {key: unread.get(key) or _distribution(key, given, recipe) for key, given in entries.items()}
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def default_point(space: Space, recipe: Recipe) -> dict[str, Any]:
    """The recipe's own values, where the space has them."""

    def within(distribution: Any, value: Any) -> bool:
        if isinstance(distribution, CategoricalDistribution):
            return value in distribution.choices
        return value is not None and distribution.low <= value <= distribution.high

    values = flatten(recipe.model_dump())
    return {key: values[key] for key, one in space.items() if key in values and within(one, values[key])}
