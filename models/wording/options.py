"""Everything that can be asked at caption time.

The flags, the Python arguments, the HTTP schema and the controls of the service's page all come from here.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict

from uncap.models.core.options import Flag

Length = Literal["short", "medium", "long", "paragraph"]


class CaptionOptions(TypedDict, total=False):
    style: Annotated[str | None, Flag("NAME", "One of the styles that the model learned. By default its first.")]
    length: Annotated[
        Length | None,
        Flag(
            "LENGTH",
            "One short, medium or long sentence, or a paragraph of up to six. "
            "By default like the texts that the model learned from.",
        ),
    ]
    tags: Annotated[bool, Flag(None, "Give keywords, between commas, instead of a sentence.", False)]
    neutral: Annotated[bool, Flag(None, "Guess nobody's gender. Other languages than English need a list.", False)]
    prefix: Annotated[str | None, Flag("TEXT", "Put this before each caption.")]
    suffix: Annotated[str | None, Flag("TEXT", "Put this after each caption.")]
    guess: Annotated[
        bool, Flag(None, "Also write words that the picture does not support, and decline nothing.", False)
    ]
    min_confidence: Annotated[
        float | None, Flag("P", "From 0 to 1. A caption below this has the status low_confidence.")
    ]
    beams: Annotated[
        int | None, Flag("N", "How many captions to try before the best is chosen. By default the model's own number.")
    ]
    max_words: Annotated[int | None, Flag("N", "The most words in a caption. By default the model's own number.")]


class KnownOptions(TypedDict, total=False):
    """On the command line these name files. Python also takes their content, and HTTP takes nothing else."""

    facts: Annotated[
        str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None,
        Flag("TABLE", "What is known of each image, such as its brand. It goes into the caption."),
    ]
    use: Annotated[
        Sequence[str] | None,
        Flag(
            "COLUMN",
            "The columns that are facts. Needed unless --facts has only one. "
            "Or, from the images' own files: date, year, place, keywords, folder.",
        ),
    ]
    neutral_words: Annotated[
        str | os.PathLike[str] | Mapping[str, str] | Sequence[str] | None,
        Flag("FILE", "Gendered words, one a line, each perhaps with a tab and what to write instead."),
    ]


class ModelOptions(CaptionOptions, KnownOptions): ...
