"""Scoring a file of captions against a file of references."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass

from uncap.cluster.storage import Location
from uncap.models.errors import InputError
from uncap.models.metrics.toolkit import Scores, java_version, score
from uncap.models.text.cleaning import plain
from uncap.models.text.words import split as split_words
from uncap.pipelines.formats.ids import canonical, match
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import Record, Records, read_records
from uncap.pipelines.progress import count, tally

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class References:
    file: Location
    texts: dict[str, list[str]]
    names: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Evaluation:
    """Captions are keyed by the references' ids."""

    file: Location
    captions: dict[str, str]
    scores: Scores


def _named(records: Records, file: Location, noun: str) -> list[Record]:
    if not records.kept:
        raise InputError(f"{file} holds no {noun}. Check the path.")
    if nameless := next((record for record in records.kept if not record.image), None):
        raise InputError(
            f'{file} does not say which image "{nameless.text[:60]}" is about. '
            "Give a file with an image id beside each text, such as COCO JSON, CSV or name.jpg<TAB>text."
        )
    return records.kept


def read_references(file: Location, limits: Limits, column: str | None, split: str | None) -> References:
    records = read_records(file, limits, column=column, split=split)
    texts: defaultdict[str, list[str]] = defaultdict(list)
    names: dict[str, tuple[str, ...]] = {}
    for record in _named(records, file, "references"):
        if not split_words(record.text):
            records.skipped["without a word"] += 1
            continue
        image = canonical(record.image[0])
        texts[image].append(plain(record.text))
        names.setdefault(image, record.image)
    log.info(tally("References", sum(map(len, texts.values())), records.skipped))
    return References(file, dict(texts), names)


def evaluate(file: Location, references: References, limits: Limits) -> Evaluation:
    given: dict[str, Record] = {}
    for record in _named(read_records(file, limits, predictions=True), file, "captions"):
        if (first := given.setdefault(canonical(record.image[0]), record)) is not record:
            twice = " and ".join(dict.fromkeys([first.image[0], record.image[0]]))
            raise InputError(f"{file} has two captions for one image, {twice}. Keep one caption an image.")
    matched = match({image: record.image for image, record in given.items()}, references.names)
    if not matched:
        raise InputError(
            f"no image of {file} (such as {next(iter(given))}) is in {references.file} "
            f"(such as {next(iter(references.texts), 'none')}). Check that they are of the same images."
        )
    captions = {theirs: plain(given[ours].text) for ours, theirs in sorted(matched.items())}

    log.info(tally("Captions", len(captions), Counter({"without references": len(given) - len(captions)})))
    if uncaptioned := len(references.texts) - len(captions):
        log.warning(f"{file} has no caption for {count(uncaptioned, 'image')} of the references; they are not scored.")
    if empty := sum(not text for text in captions.values()):
        log.warning(f"Scoring {count(empty, 'empty caption')}.")
    if len(captions) == 1:
        log.warning("CIDEr weighs words by how rare they are among the images, so it is always 0 for one image.")
    if not java_version():
        log.warning("Java was not found: METEOR is left out, and the other scores use a simpler tokeniser.")
    return Evaluation(file, captions, score(captions, references.texts))
