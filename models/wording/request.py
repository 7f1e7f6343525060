"""What is asked of a model, checked; and what is known of each image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from pydantic import ValidationError
from torch import Tensor

from uncap.models.core.config import configure, refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.core.options import declared
from uncap.models.search.config import DecodingConfig
from uncap.models.wording.facts import Fact
from uncap.models.wording.options import CaptionOptions
from uncap.models.wording.schema import CaptionRequest


class ImageFacts(NamedTuple):
    """fingerprint: a hash of the image's file. With its name, that finds a correction.
    bias: (sentences,), what is added to each one's fit in retrieval, for the place in a text that is being written.
    """

    facts: tuple[Fact, ...] = ()
    fingerprint: str = ""
    name: str = ""
    bias: Tensor | None = None


@dataclass(frozen=True)
class Request:
    """options: all of them, with their defaults. neutral_words: gendered ones -> what to write instead.
    keywords: whether each caption comes with its tags.
    """

    decoding: DecodingConfig
    options: CaptionOptions
    neutral_words: Mapping[str, str] = field(default_factory=dict)
    keywords: bool = False

    @classmethod
    def of(
        cls,
        decoding: DecodingConfig,
        given: CaptionOptions | None = None,
        neutral_words: Mapping[str, str] | None = None,
        keywords: bool = False,
    ) -> Request:
        """A neutral word without a replacement is blocked."""
        options, listed = checked(given or {}), neutral_words or {}
        words = options["max_words"] or decoding.max_words
        changes = {
            "beams": options["beams"] or decoding.beams,
            "max_words": words,
            "min_words": min(words, decoding.min_words),
            "blocked": (*decoding.blocked, *(word for word in listed if not listed[word])),
        }
        decoding = configure(DecodingConfig, decoding.model_dump(), changes)
        options["neutral"] |= bool(listed)
        return cls(decoding, options, listed, keywords or options["tags"])

    def framed(self, text: str) -> str:
        """With the prefix and the suffix, and a space wherever they have none and need one."""
        prefix, suffix = self.options["prefix"] or "", self.options["suffix"] or ""
        comma = ", " if self.options["tags"] else " "
        before = "" if not prefix or prefix[-1].isspace() else comma if prefix[-1].isalnum() else " "
        after = "" if not suffix or suffix[0] in " ,.;:!?，。、" else comma
        return prefix + before + text + after + suffix

    def unframed(self, text: str) -> str:
        before, _, after = self.framed("\0").partition("\0")
        return text.removeprefix(before).removesuffix(after)


def checked(options: CaptionOptions) -> CaptionOptions:
    """With the default of each that is not given."""
    if unknown := options.keys() - declared(CaptionOptions).keys():
        raise refuse_unknown("option", min(unknown), sorted(declared(CaptionOptions)))
    try:
        return cast(CaptionOptions, CaptionRequest.model_validate(options).model_dump())
    except ValidationError as error:
        first = error.errors()[0]
        flag, cure = str(first["loc"][0]).replace("_", "-"), first["msg"].replace("Input", "It")
        raise InputError(f"--{flag} is {first['input']}. {cure}.") from None
