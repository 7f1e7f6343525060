"""What the HTTP routes take and give."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    """Each may be a query parameter, a form field or a key of the JSON body."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(default=None, description="The model's name. By default the first.")
    beams: int | None = Field(
        default=None, ge=1, description="The width of the beam search. By default the model's own."
    )
    max_words: int | None = Field(default=None, ge=1, description="The longest caption. By default the model's own.")
    alternatives: int = Field(default=0, ge=0, le=63, description="How many other captions to return at most.")


class Detected(NamedTuple):
    """An image on its way from the detector to a captioner. The regions stay packed, so the ingress needs no torch."""

    regions: bytes
    width: int
    height: int


class Region(BaseModel):
    term: str
    score: float
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2, in pixels of the upright image.")


class Alternative(BaseModel):
    caption: str
    score: float


class Result(BaseModel):
    status: Literal["ok", "nothing_detected", "unreadable"]
    name: str | None = Field(default=None, description="The file name of an upload.")
    caption: str = Field(default="", description='Empty unless the status is "ok".')
    score: float | None = Field(default=None, description="Ranks one image's captions; it is not a probability.")
    alternatives: list[Alternative] = []
    regions: list[Region] = []
    width: int | None = None
    height: int | None = None
    reason: str | None = Field(default=None, description="Why there is no caption.")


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


class HuggingFaceError(BaseModel):
    error: str
