"""Taking words out of a sentence, so that its spacing and its closing punctuation stay right; and halving a text."""

from collections.abc import Iterable

import regex

from uncap.models.text.words import located

# Between sentences, between clauses, between words, and between any two characters.
_SEAMS = tuple(
    map(
        regex.compile,
        (r"(?<=[.!?] |[。！？।])", r"(?<=[,;:] |[，、；：])", r"(?<= )", r"(?<=.)(?!\p{M})", r"(?s)(?<=.)"),
    )
)


def without(sentence: str, cuts: Iterable[range]) -> str:
    """`cuts` are places of words, in order. They leave at least one."""
    words = located(sentence)
    for cut in filter(None, reversed(list(cuts))):
        if cut.stop < len(words):
            sentence = sentence[: words[cut.start][1]] + sentence[words[cut.stop][1] :]
        else:
            sentence = sentence[: words[cut.start - 1][2]] + sentence[words[-1][2] :]
    return sentence


def halves(text: str) -> tuple[str, str]:
    """Of a text of at least two characters, parted at the best seam that is not near either end."""
    middle = len(text) / 2
    places = ([found.start() for found in seam.finditer(text)] for seam in _SEAMS)
    near = next(filter(None, ([place for place in some if abs(place - middle) <= middle / 2] for some in places)))
    cut = min(near, key=lambda place: abs(place - middle))
    return text[:cut].strip(), text[cut:].strip()
