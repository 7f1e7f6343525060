"""The matchers, by the name that `matching.by` gives them."""

from uncap.models.core.config import refuse_unknown
from uncap.models.detected.by_terms.matcher import TermMatcher
from uncap.models.detected.by_terms.weighted_sum import WeightedSum
from uncap.models.matched.matcher import EmbeddingMatcher
from uncap.models.matching.base import Matcher

MATCHERS: dict[str, type[Matcher]] = {
    "embeddings": EmbeddingMatcher,
    "terms": TermMatcher,
}
RETIRED: dict[str, type[Matcher]] = {"both": WeightedSum}
"""Runs, sweeps and bundles that were stored with one of these open and continue. No new one may choose it."""


def matcher_called(name: str) -> type[Matcher]:
    if name not in (known := MATCHERS | RETIRED):
        raise refuse_unknown("matching.by", name, list(MATCHERS))
    return known[name]
