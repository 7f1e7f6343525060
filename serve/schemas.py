"""What the HTTP routes take and give."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model

from uncap.models.core.options import declared, only
from uncap.models.decoding.options import CaptionOptions

_FIELDS: dict[str, Any] = {
    name: (kind, Field(flag.default, description=flag.help, ge=1 if flag.metavar == "N" else None))
    for name, (kind, flag) in declared(CaptionOptions).items()
}
_Asked: Any = create_model("Asked", **_FIELDS)


class Options(_Asked):
    """Each may be a query parameter, a form field or a key of the JSON body."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(default=None, description="The model's name. By default the first.")
    alternatives: int = Field(default=0, ge=0, le=63, description="How many other captions to return at most.")
    regions: bool = Field(default=True, description="false leaves out the regions, which may save a detector's time.")

    @property
    def asked(self) -> CaptionOptions:
        return only(CaptionOptions, self.model_dump())


class Extracted(NamedTuple):
    """An image on its way to a captioner. Its features stay packed, so the ingress needs no torch.

    objects: the term, score and box of its regions, for a model that names none itself.
    """

    features: dict[str, bytes]
    width: int
    height: int
    objects: Sequence[tuple[str, float, tuple[float, ...]]] = ()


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


class Result(BaseModel):
    status: Literal["ok", "nothing_detected", "unreadable"]
    name: str | None = Field(default=None, description="The file name of an upload.")
    caption: str = Field(default="", description='Empty unless the status is "ok".')
    score: float | None = Field(default=None, description="Ranks one image's captions; it is not a probability.")
    confidence: float = Field(default=0, description="From 0 to 1; unlike the score, it compares between images.")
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
