"""What a method's pairing decides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from pydantic import Field

from uncap.models.config import Config
from uncap.models.grounding import Grounding
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.regions import Regions
from uncap.models.text.corpus import Corpus
from uncap.models.text.terms import Term

Scan = Callable[[], Iterable[Regions]]
"""Goes through the store, a batch of images at a time, in the same order on every call."""


class PairingConfig(Config):
    max_terms: int = Field(4000, ge=1)
    """The most terms taken from the corpus."""


C = TypeVar("C", bound=PairingConfig)


class Pairing(ABC, Generic[C]):
    def __init__(self, config: C) -> None:
        self.config = config

    @abstractmethod
    def terms(self, corpus: Corpus) -> list[Term]:
        """The terms to look for, where the user has listed none."""

    @abstractmethod
    def mentions(self, corpus: Corpus, terms: list[Term]) -> Ragged:
        """Sentence -> the terms that it names."""

    @abstractmethod
    def pair(self, mentions: Ragged, grounding: Grounding, scan: Scan) -> Pairs:
        """The regions that stand for each sentence in training."""

    @abstractmethod
    def show(self, regions: Regions, grounding: Grounding) -> Regions:
        """The regions of a batch of images that the captioner is given, most telling first."""
