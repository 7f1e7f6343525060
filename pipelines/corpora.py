"""Reading the text side of a run: the corpus, the term list, and the images to leave out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.config import digest
from uncap.models.errors import InputError
from uncap.models.methods import Recipe
from uncap.models.text.corpus import Corpus
from uncap.models.text.english import english_share
from uncap.models.text.terms import Term
from uncap.pipelines.formats.ids import listed_among
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from uncap.pipelines.formats.sources import list_images
from uncap.pipelines.formats.terms import read_terms
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.progress import count, tally

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Text:
    """described: the images that the sentences' file named, as a set. Which sentence is whose is not kept."""

    source: Location
    corpus: Corpus
    terms: list[Term]
    described: frozenset[str]
    excluded: Callable[[str], bool]

    def inputs(self) -> dict[str, Any]:
        return {
            "sentences": {"source": self.source.uri, "count": len(self.corpus), "hash": self.corpus.digest},
            "terms": {"count": len(self.terms), "hash": digest([term.model_dump() for term in self.terms])},
        }

    def training_images(self, ids: Sequence[str]) -> list[str]:
        kept = [name for name in ids if not self.excluded(name)]
        if len(kept) < len(ids):
            log.info(f"{count(len(ids) - len(kept), 'image')} left out by --exclude.")
        if overlap := sum(map(listed_among(self.described), kept)):
            log.warning(
                f"{self.source} has sentences about {overlap:,} of the training images. Which sentence belongs to "
                "which is not used, but for a strictly unpaired experiment, keep the two sets apart."
            )
        return kept


def _excluded(source: Location | None, limits: Limits) -> Callable[[str], bool]:
    """The images of a folder, of a file of references, or of a list of ids."""
    if source is None:
        return lambda _: False
    if source.is_folder():
        return listed_among(image.id for image in list_images(source, limits).images)
    try:
        names = {name for record in read_records(source, limits).kept for name in record.image}
    except InputError:
        lines = [line.strip() for line in read_text(source, limits).split("\n") if line.strip()]
        if any(mark in line for line in lines for mark in ',\t"'):
            raise
        names = set(lines)
    if not names:
        raise InputError(f"{source} names no images. Give --exclude a folder, a file of references or a list of ids.")
    return listed_among(names)


def read_corpus(
    file: Location,
    recipe: Recipe,
    limits: Limits,
    *,
    terms: Location | None = None,
    column: str | None = None,
    split: str | None = None,
    exclude: Location | None = None,
) -> Text:
    listed = read_terms(terms, limits) if terms else None
    excluded = _excluded(exclude, limits)
    records = read_records(file, limits, column=column, split=split, default_split="train")
    kept = [record for record in records.kept if not any(map(excluded, record.image))]
    corpus = Corpus((record.text for record in kept), recipe.corpus)
    corpus.skipped.update(records.skipped)
    corpus.skipped["about excluded images (--exclude)"] = len(records.kept) - len(kept)
    counted = tally("Sentences", len(corpus), corpus.skipped)
    if not corpus:
        cause = f" {counted}" if corpus.skipped.total() else ""
        raise InputError(f"{file} holds no sentences to learn from.{cause} Give a file with a sentence on each line.")
    log.info(counted)

    found = listed or recipe.build_pairing().terms(corpus)
    cure = "List what to look for with --terms: on each line a word of the corpus, a tab, and its English."
    if not found:
        raise InputError(f"{file} names no object that uncap knows, in English, often enough. {cure}")
    if not listed and english_share(corpus.counts) < 0.6:
        log.warning(f"{file} does not look like English, which is all that the detector reads. {cure}")
    return Text(file, corpus, found, frozenset(record.image[0] for record in kept if record.image), excluded)
