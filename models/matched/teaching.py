"""Which pictures a model learns its lessons from: those that were reviewed, and those that came with captions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from uncap.models.core.ragged import even_sample
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.matched.lessons import Example, Lessons, Vocabulary
from uncap.models.matched.support import LEAST, Support, WordSupport
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.base import ImageFeatures
from uncap.models.matching.datastore import EXCLUDED, Neighbours, SentenceDatastore
from uncap.models.text.cleaning import clean
from uncap.models.text.words import split

_PART = 256
_FEWEST_JUDGED, _FEW_WRONG = 30, 0.15
_CAUTIONS = [step / 100 for step in range(-12, 16)]


def _example(captions: Sequence[Reviewed]) -> Example:
    """The corpus has sentences, so a caption of several counts as several captions."""
    sentences = [part for one in captions for part in clean(one.text) or [one.text]]
    return Example(sentences, [word for one in captions for word in one.struck])


def lessons_from(
    pairs: Corrections | None,
    reviewed: Corrections | None,
    style: int,
    datastore: SentenceDatastore,
    support: WordSupport,
) -> Lessons | None:
    """In one style. A picture's review replaces the captions that it came with."""
    pictures: dict[str, tuple[list[Reviewed], Tensor]] = {}
    own, centre = defaultdict[str, set[str]](set), None
    for given in filter(None, (pairs, reviewed)):
        found: dict[str, tuple[list[Reviewed], Tensor]] = {}
        for one, embedding in zip(given.captions, given.embeddings, strict=True):
            if one.style == style and embedding.any():
                found.setdefault(one.fingerprint, ([], embedding))[0].append(one)
                own[one.fingerprint].update([one.text] * (given is pairs))
        pictures, centre = pictures | found, given.centre
    pictures = {mark: one for mark, one in pictures.items() if all(caption.text for caption in one[0])}
    if not pictures or centre is None:
        return None

    places = defaultdict[str, list[int]](list)
    for place, sentence in enumerate(datastore.sentences if pairs else ()):
        places[sentence].append(place)
    styles = datastore.styles if datastore.styles is not None and style in datastore.styles else None
    of_style = torch.zeros(len(datastore.matcher)) if styles is None else EXCLUDED * (styles != style)
    marks, embeddings = list(pictures), torch.stack([embedding for _, embedding in pictures.values()])

    def seen_at(rows: Tensor) -> ImageFeatures:
        """The captions of pairs are in the corpus. A new picture's would not be, so one copy of each is passed over."""
        seen = ImageFeatures.embedded(embeddings[rows])
        seen.bias = of_style.repeat(len(rows), 1)
        for bias, row in zip(seen.bias, rows.tolist(), strict=True):
            bias[[place for text in own[marks[row]] for place in places[text][:1]]] = EXCLUDED
        return seen

    nearest = [support.nearest(seen_at(rows))[0] for rows in torch.arange(len(marks)).split(_PART)]
    near = Neighbours(*map(torch.cat, zip(*nearest, strict=True)))
    examples = [_example(captions) for captions, _ in pictures.values()]
    vocabulary = Vocabulary(support.lexicon, datastore.sentences)
    lessons, left_out = Lessons.of(examples, embeddings, centre, near, vocabulary)
    if len(examples) < _FEWEST_JUDGED:
        return lessons
    rows, errors = (part[even_sample(len(part), _PART)] for part in left_out)
    seen, judged = seen_at(rows), [examples[row] for row in rows.tolist()]
    return replace(lessons, caution=_caution(support(seen), support(seen, lessons, errors=errors), judged))


def _caution(before: Sequence[Support], after: Sequence[Support], examples: Sequence[Example]) -> float:
    """The least at which these pictures, each left out of the learning, get no more wrong words than without lessons.

    Where next to nothing could be said before, a small share of the words may be wrong.
    """
    lexicon = before[0].lexicon
    wrong = lexicon.content.repeat(len(examples), 1)
    for row, one in zip(wrong, examples, strict=True):
        row[[lexicon.numbers[w] for text in one.captions for w in split(text) if w in lexicon.numbers]] = False
    ordinary = lexicon.kinds == Kind.ORDINARY
    old, new = (
        torch.stack([one.chances * (ordinary | (one.allowed & lexicon.content)) for one in some])
        for some in (before, after)
    )
    least = max(lexicon.least, LEAST[Kind.ORDINARY])
    for caution in _CAUTIONS:
        written = new >= least + caution
        if (written & wrong).sum() <= max(((old >= least) & wrong).sum(), _FEW_WRONG * written.sum()):
            break
    return caution
