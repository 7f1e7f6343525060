"""Everything that can be asked at caption time. The flags, the Python arguments and the HTTP schema come from here."""

from typing import Annotated, TypedDict

from uncap.models.core.options import Flag


class CaptionOptions(TypedDict, total=False):
    beams: Annotated[int | None, Flag("N", "The width of the beam search. By default the model's own.")]
    max_words: Annotated[int | None, Flag("N", "The longest caption. By default the model's own.")]
