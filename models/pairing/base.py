"""What a method's pairing decides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

from pydantic import Field
from torch import Tensor

from uncap.models.config import Config
from uncap.models.grounding import Grounding, Sighting
from uncap.models.pairing.pairs import Pairs
from uncap.models.ragged import Ragged
from uncap.models.scenes import Scenes
from uncap.models.text.parser import Graph
from uncap.models.text.terms import TermKinds

Scan = Callable[[], Iterable[Sighting]]
"""Goes through the store, a batch of images at a time, in the same order on every call."""


@dataclass(frozen=True)
class Material:
    """What pairs are made from.

    mentions: sentence -> the terms that it names.
    partners: (sentences,), the place in the store of the image that a file of pairs gave it; otherwise -1.
    graphs:   each sentence's scene graph; none for a language that the parser does not know.
    relationships: place in the store -> (n, 2, 4) boxes of subjects and objects, if a file gave them.
    """

    mentions: Ragged
    partners: Tensor
    grounding: Grounding
    scan: Scan
    graphs: Callable[[], Sequence[Graph]]
    relationships: Mapping[int, Tensor] | None = None


class PairingConfig(Config):
    max_terms: int = Field(default=4000, ge=1)
    """The most terms taken from the corpus."""


C = TypeVar("C", bound=PairingConfig)


class Pairing(ABC, Generic[C]):
    pairs_file: ClassVar[Literal["refused", "optional", "required"]] = "refused"

    def __init__(self, config: C) -> None:
        self.config = config

    @property
    @abstractmethod
    def term_kinds(self) -> TermKinds:
        """Which terms are taken from the corpus, where the user has listed none."""

    @property
    def takes_relationships(self) -> bool:
        return False

    @abstractmethod
    def pair(self, material: Material) -> Pairs:
        """What stands for each sentence in training."""

    @abstractmethod
    def show(self, seen: Sighting, grounding: Grounding) -> Scenes:
        """What the captioner is given of a batch of images."""
