"""What the HTTP routes take and give."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from uncap.models.core.options import only
from uncap.models.wording.options import CaptionOptions
from uncap.models.wording.schema import CaptionRequest

LONGEST_FACT, MOST_VALUES = 200, 500
_Short = Annotated[str, Field(max_length=LONGEST_FACT)]
_Values = Annotated[list[_Short], Field(max_length=MOST_VALUES)]
Facts = Annotated[dict[_Short, _Short | None], Field(max_length=16)]


def _parsed(value: Any) -> Any:
    """A form or a query has it as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def _listed(value: Any) -> Any:
    return [parsed] if isinstance(parsed := _parsed(value), dict) else parsed


class Options(CaptionRequest):
    """Each may be a query parameter, a form field or a key of the JSON body."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    model: str | None = Field(default=None, description="The model's name, or NAME:STYLE. By default the first.")
    alternatives: int = Field(default=0, ge=0, le=63, description="How many other captions to return at most.")
    regions: bool = Field(default=True, description="Whether to list regions, where the service runs a detector.")
    facts: Annotated[list[Facts] | None, BeforeValidator(_listed)] = Field(
        default=None, description='What is known, as in {"brand": "Puma"}: one object for all images, or one for each.'
    )
    fact_values: Annotated[dict[_Short, _Values] | None, BeforeValidator(_parsed)] = Field(
        default=None,
        max_length=16,
        description='Values that each kind of fact may have, as in {"brand": ["Puma", "Nike"]}. '
        "They show where such a fact belongs, and which words to leave out where it is unknown.",
    )
    neutral_words: Annotated[dict[_Short, _Short] | None, BeforeValidator(_parsed)] = Field(
        default=None, max_length=2000, description='Gendered words, each with what to write instead, or "" to avoid it.'
    )

    @property
    def asked(self) -> CaptionOptions:
        return only(CaptionOptions, self.model_dump())


class TableQuery(BaseModel):
    """table: the file, in base64. use: the ticked columns, or None for a table that has just been chosen."""

    table: str
    name: str = Field(max_length=255)
    images: list[Annotated[str, Field(max_length=1000)]] = Field(max_length=100_000)
    use: list[str] | None = None


class FactTable(BaseModel):
    """facts: each image's, with None for what is unknown. values: the commonest in each column that is used.
    mismatch: why the rows cannot be matched with the images, which then have no facts.
    """

    columns: list[str]
    use: list[str]
    values: dict[str, list[str]]
    facts: dict[str, dict[str, str | None]] = {}
    mismatch: str = ""
    notes: list[str] = []


class Declined(NamedTuple):
    """A captioner's answer to options that its model cannot follow."""

    reason: str


class Extracted(NamedTuple):
    """An image on its way to a captioner. Its features stay packed, so the ingress needs no torch.

    objects: the term, score and box of its regions, for a model that names none itself.
    fingerprint: a hash of its bytes, by which a model finds its correction.
    """

    features: dict[str, bytes]
    width: int
    height: int
    objects: Sequence[tuple[str, float, tuple[float, ...]]] = ()
    fingerprint: str = ""


class Wanted(NamedTuple):
    """Numbers of the service's vision models: those that a captioner reads, and the detector for its `objects`."""

    models: tuple[int, ...]
    namer: int | None = None


class Region(BaseModel):
    term: str
    score: float
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2, in pixels of the upright image.")


class Alternative(BaseModel):
    caption: str
    score: float


class Word(BaseModel):
    word: str
    support: float = Field(description="From 0 to 1: the chance that the word is true of the image.")


class Result(BaseModel):
    status: Literal["ok", "low_confidence", "nothing_detected", "unreadable"]
    name: str | None = Field(default=None, description="The file name of an upload.")
    caption: str = Field(default="", description="Empty where nothing was read, detected or supported.")
    score: float | None = Field(default=None, description="Ranks one image's captions; it is not a probability.")
    confidence: float = Field(default=0, description="From 0 to 1: the chance that the caption has no false claim.")
    reviewed: bool = Field(default=False, description="Whether a person has approved or corrected the caption.")
    words: list[Word] = Field(default=[], description="The caption's words that claim something, in its order.")
    tags: list[str] = Field(default=[], description="The keywords one by one, if they were asked for.")
    alternatives: list[Alternative] = []
    regions: list[Region] = []
    width: int | None = None
    height: int | None = None
    reason: str | None = Field(default=None, description='Why the status is not "ok".')


class Captions(BaseModel):
    model: str
    results: list[Result] = Field(description="One for each image, in the order in which they were sent.")


class GeneratedText(BaseModel):
    generated_text: str


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: None = None
    code: str


class Error(BaseModel):
    error: ErrorDetail


class PlainError(BaseModel):
    """Hugging Face's and Ollama's."""

    error: str
