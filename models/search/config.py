"""How a model writes its captions. None of this changes what it learned."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from uncap.models.core.config import Config

MOST_WORDS = 500


class DecodingConfig(Config):
    beams: int = Field(default=5, ge=1, le=64)
    """The width of the beam search."""
    min_words: int = Field(default=3, ge=1)
    """The shortest caption."""
    max_words: int = Field(default=MOST_WORDS, ge=1, le=MOST_WORDS)
    """The longest caption. Whatever this is, none is much longer than the corpus's long sentences."""
    length_penalty: float = Field(default=1.0, ge=0)
    """Captions rank by their log probability over their length to this power. In the default, only with --guess."""
    no_repeat: int = Field(default=2, ge=0)
    """No run of this many words comes twice, and no word twice in a row; 0 allows both, bar a subword thrice."""
    blocked: tuple[str, ...] = ()
    """Words and phrases that no caption may hold, as from --block. In training, their sentences are skipped."""
    translate: Literal["fr", "de", "ro"] | None = None
    """OC's baseline: English captions are translated into this language. The block list sees the English only."""
    translator: str = "google-t5/t5-small"
    """The hub name or folder of the T5 model that does it."""

    @field_validator("blocked", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is above max_words")
        return self
