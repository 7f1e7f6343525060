"""A check: unread captions exactly as they were, in a random order, and what a person found of the first of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.core.versions import StoredFormat
from uncap.models.metrics.error_rates import Group, groups
from uncap.models.wording.request import Request
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import is_json, parse_json, read_text

CHECK = StoredFormat("check")
_IS_WRONG = {"right": False, "wrong": True}
_CHANGE_NO_WORD = ("prefix", "suffix", "min_confidence")


class Checked(NamedTuple):
    """facts: a hash of those that it was written with. text: without a prefix or suffix."""

    image_id: str
    fingerprint: str
    facts: str
    text: str
    confidence: float


def run_of(bundle: Bundle | None) -> str:
    """The key of the training that made it. Corrections leave that as it is."""
    return str(bundle.facts.get("run", "")) if bundle else ""


def wording_of(request: Request) -> dict[str, Any]:
    """All that a user asks of the words, by its option's name."""
    blocked, neutral = sorted(request.decoding.blocked), dict(request.neutral_words)
    lists = {"block": blocked and digest(blocked), "neutral_words": neutral and digest(neutral)}
    asked = dict(request.options) | lists | {"translate": request.decoding.translate}
    return {name: value for name, value in asked.items() if value and name not in _CHANGE_NO_WORD}


@dataclass(frozen=True)
class Check:
    """answers: by image, whether its caption is wrong."""

    id: str
    run: str
    wording: Mapping[str, Any]
    captions: Sequence[Checked]
    answers: Mapping[str, bool] = field(default_factory=dict)

    @classmethod
    def drawn(
        cls,
        run: str,
        wording: Mapping[str, Any],
        captions: Iterable[Checked],
        answers: Mapping[str, bool] | None = None,
    ) -> Check:
        """The order comes from a hash of the captions, so making the page again is no second try at a lucky one."""
        listed = sorted(captions)
        key = digest(run, wording, listed)
        return cls(key, run, wording, sorted(listed, key=lambda one: digest(key, one.image_id)), answers or {})

    @property
    def document(self) -> dict[str, Any]:
        """The page adds the answers."""
        return CHECK.header | {"id": self.id, "run": self.run, "wording": self.wording, "captions": self.captions}

    @classmethod
    def read(cls, file: Location, limits: Limits) -> Check:
        text = read_text(file, limits)
        document = parse_json(text, file, limits) if is_json(text) else None
        if not CHECK.describes(document):
            raise InputError(
                f"{file} is not a check. On the review page, choose Check, and save check.json from there."
            )
        document = CHECK.read(document, file)
        try:
            captions = [Checked._make([*map(str, texts), float(sure)]) for *texts, sure in document["captions"]]
            answers = {name: _IS_WRONG[answer] for name, answer in document["answers"].items()}
            check = cls.drawn(document["run"], dict(document["wording"]), captions, answers)
            is_whole = bool(captions) and check.id == document["id"]
        except (AttributeError, KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise InputError(
                f"{file} has been changed since the review page saved it, and is no random sample. Save it again."
            )
        return check

    @cached_property
    def groups(self) -> list[Group]:
        return groups(
            [one.confidence for one in self.captions], [self.answers.get(one.image_id) for one in self.captions]
        )
