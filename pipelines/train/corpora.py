"""Reading the text side of a run: the corpus, any pairs, the term list, and the images to leave out."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.methods import METHODS, Recipe
from uncap.models.text.cleaning import Cleaner, plain
from uncap.models.text.corpus import Corpus
from uncap.models.text.encoder import TextEncoder
from uncap.models.text.english import english_share
from uncap.models.text.foreign import Dictionary, foreign_terms
from uncap.models.text.hashes import text_hash
from uncap.models.text.terms import Term, TermKinds, english_terms
from uncap.models.text.tokenizers import TOKENIZERS
from uncap.pipelines.formats.dictionaries import read_dictionary
from uncap.pipelines.formats.folders import HIDDEN, IMAGE, walk
from uncap.pipelines.formats.ids import listed_among, match
from uncap.pipelines.formats.labels import Labels, read_image_labels
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.pieces import NotInPieces, records_in_pieces
from uncap.pipelines.formats.records import Record, Records, read_records, require_images
from uncap.pipelines.formats.relationships import Relationships, read_relationships
from uncap.pipelines.formats.sources import Listing, list_images
from uncap.pipelines.formats.terms import read_terms
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.progress import count, tally
from uncap.pipelines.train.described import described_records

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GivenText:
    """Sentences that came from Python. In messages and records, it stands where a file would."""

    texts: Sequence[str]
    name = uri = "the list of sentences"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class DescribedImages:
    """The training images themselves, whose descriptions are the pairs."""

    listing: Listing
    name = "the images' descriptions"

    @property
    def uri(self) -> str:
        return self.listing.source.uri if self.listing.source else str(self)

    def __str__(self) -> str:
        return str(self.listing.source or "the list of images")


Source = Location | GivenText | DescribedImages


@dataclass(frozen=True)
class TextFiles:
    """The command-line options of these names. The sentences may be by style."""

    sentences: Source | Mapping[str, Source] | None = None
    pairs: Location | DescribedImages | None = None
    terms: Location | None = None
    dictionary: Location | None = None
    relationships: Location | None = None
    labels: Location | None = None
    exclude: Location | None = None
    column: str | None = None
    split: str | None = None
    pairs_column: str | None = None

    @property
    def sources(self) -> list[Source]:
        """The sentences', and then the pairs'."""
        loose = self.sentences.values() if isinstance(self.sentences, Mapping) else [self.sentences]
        return list(filter(None, [*loose, self.pairs]))

    def or_described(self, images: Listing) -> "TextFiles":
        """Without any file of text, the descriptions in the images are the pairs, and so the sentences."""
        return self if self.sources else replace(self, pairs=DescribedImages(images))


@dataclass(frozen=True)
class Text:
    """described: the images that the sentences' file named, as a set. Which sentence is whose is not kept.
    names: each image of the pairs -> all the names that their file gives it.
    """

    source: Source
    corpus: Corpus
    terms: list[Term]
    described: frozenset[str]
    excluded: Callable[[str], bool]
    names: dict[str, tuple[str, ...]]
    relationships: Relationships | None = None
    labels: Labels | None = None

    def inputs(self) -> dict[str, Any]:
        return {
            "sentences": {"source": self.source.uri, "count": len(self.corpus), "hash": self.corpus.digest},
            "terms": {"count": len(self.terms), "hash": digest([term.model_dump() for term in self.terms])},
            "relationships": {"hash": digest(self.relationships and self.relationships.boxes)},
            "labels": {"hash": digest(self.labels and self.labels.images)},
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

    def partners(self, ids: Sequence[str]) -> Tensor:
        """For each sentence, the place among `ids` of the image that --pairs gave it; otherwise -1."""
        matched = match({name: (name,) for name in ids}, self.names) if self.names else {}
        if self.names and not matched:
            raise InputError(
                f"none of the images that --pairs names (such as {next(iter(self.names))}) is among the training "
                "images. Extract them too, or check the ids."
            )
        places = {matched[name]: place for place, name in enumerate(ids) if name in matched}
        return torch.tensor([places.get(image, -1) for image in self.corpus.images])


def _excluded(source: Location | None, limits: Limits, recipe: Recipe) -> Callable[[str], bool]:
    """The images of a folder, of a file of references, or of a list of ids."""
    if source is None:
        return lambda _: False
    if source.is_folder():
        return listed_among(image.id for image in list_images(source, limits).images)
    try:
        records = read_records(source, limits, older=recipe.corpus.has_older_cleaning).kept
        names = {name for record in records for name in record.image}
    except InputError:
        lines = [line.strip() for line in read_text(source, limits).split("\n") if line.strip()]
        if any(mark in line for line in lines for mark in ',\t"'):
            raise
        names = set(lines)
    if not names:
        raise InputError(f"{source} names no images. Give --exclude a folder, a file of references or a list of ids.")
    return listed_among(names)


def _check_files(files: TextFiles, recipe: Recipe) -> None:
    use = recipe.build_pairing().pairs_file
    if isinstance(files.pairs, DescribedImages) and use == "refused":
        raise InputError("there is no text to learn from. Give --sentences FILE, or a folder of described images.")
    if files.pairs and use == "refused":
        takers = [name for name, method in METHODS.items() if method.pairing.pairs_file != "refused"]
        raise InputError(f"{recipe.method} has no use for --pairs. Leave it out, or take {' or '.join(takers)}.")
    if use == "required" and (files.sentences or not files.pairs):
        raise InputError(f"{recipe.method} learns from pairs alone. Give --pairs FILE, and no --sentences.")
    if not files.sentences and not files.pairs:
        raise InputError("there is no text to learn from. Give --sentences FILE.")
    if isinstance(files.sentences, Mapping) and not recipe.takes_styles:
        raise InputError(f"{recipe.method} learns one style. Give one file of --sentences, without a name.")
    if files.pairs_column and not files.pairs:
        raise InputError("--pairs-column names a column of --pairs. Give that, or write --column.")
    if files.relationships and not recipe.build_pairing().takes_relationships:
        raise InputError("--relationships is for object-centric with pairing.relationships=true. Leave it out.")
    if (files.terms or files.dictionary or files.labels) and "terms" not in recipe.needs:
        raise InputError(
            "--terms, --dictionary and --labels are for a detector, which this run does not use. "
            "Leave them out, or give images and choose a method that does, such as matching.by=terms."
        )
    if files.dictionary and recipe.corpus.language == "en":
        raise InputError("--dictionary is for sentences in another language than English. Name it with --language.")


def find_terms(corpus: Corpus, kinds: TermKinds, limit: int, dictionary: Dictionary) -> list[Term]:
    def guess(names: list[str]) -> Dictionary:
        if not corpus.config.encoder:
            return {}
        log.info(f"Finding the English for {count(len(names), 'word')} with {corpus.config.encoder}.")
        return TextEncoder(corpus.config.encoder).nearest_english(names)

    if corpus.config.language == "en":
        return english_terms(corpus, kinds, limit)
    return foreign_terms(corpus, kinds, limit, dictionary, guess)


def _sampled(pieces: Iterable[Records], most: int | None, excluded: Callable[[str], bool]) -> Records:
    """Those whose texts have the lowest hashes, so that a file that grows keeps most of its sample."""
    sample, hashes = Records(), np.empty(0, np.int64)
    for piece in pieces:
        kept = [record for record in piece.kept if not any(map(excluded, record.image))]
        sample.kept += kept
        sample.skipped.update(piece.skipped)
        sample.skipped["about excluded images (--exclude)"] += len(piece.kept) - len(kept)
        if most is not None and len(sample.kept) > most:
            unhashed = sample.kept[len(hashes) :]
            hashes = np.append(hashes, np.fromiter((text_hash(record.text) for record in unhashed), np.int64))
            low = hashes <= np.unique(hashes)[:most][-1]
            sample.skipped["outside the sample (corpus.max_texts)"] += len(low) - int(low.sum())
            sample.kept, hashes = list(compress(sample.kept, low.tolist())), hashes[low]
    return sample


def _folder_records(folder: Location, recipe: Recipe, limits: Limits, read_files: Callable[[], Records]) -> Records:
    """The descriptions of its images, and its .txt files. Beside described images, one that is about none is a note."""
    names = [name for name, _, _ in walk(folder) if not HIDDEN.search(name)]
    if not any(map(IMAGE.search, names)):
        return read_files()
    images = list_images(folder, limits).images
    records = described_records(images, recipe.corpus, limits)
    if not any(name.lower().endswith((".txt", ".caption")) for name in names):
        return _some_described(records, folder)
    files = read_files()
    if not records.kept:
        return files
    undescribed = {image.id for image in images} - {record.image[0] for record in records.kept}
    records.kept += [record for record in files.kept if record.image[0] in undescribed]
    return records


def _some_described(records: Records, source: Source) -> Records:
    if not records.kept and not records.skipped:
        raise InputError(
            f"there is no text to learn from: no image of {source} has a description that a person wrote, in the file "
            "or in an XMP sidecar. Give --sentences FILE."
        )
    return records


def _read_sentences(
    files: TextFiles, recipe: Recipe, limits: Limits, excluded: Callable[[str], bool]
) -> tuple[Corpus, list[Record], list[Record]]:
    """The corpus, and the records of --sentences and of --pairs that it was made of."""
    skipped = Counter[str]()
    older, which = recipe.corpus.has_older_cleaning, {"split": files.split, "default_split": "train"}

    def whole(file: Source, **choice: Any) -> Records:
        if isinstance(file, GivenText):
            return Records([Record(text.strip(), ()) for text in file.texts if text.strip()])
        if isinstance(file, DescribedImages):
            return _some_described(described_records(file.listing.images, recipe.corpus, limits), file)
        plainly = partial(read_records, file, limits, older=older, **which, **choice)
        return _folder_records(file, recipe, limits, plainly) if file.is_folder() and not older else plainly()

    def sampled(file: Source, most: int | None, **choice: Any) -> Records:
        if most and isinstance(file, Location) and not older:
            with suppress(NotInPieces):
                return _sampled(records_in_pieces(file, limits, **which, **choice), most, excluded)
        return _sampled([whole(file, **choice)], most, excluded)

    def read(file: Source | None, most: int | None = None, **choice: Any) -> list[Record]:
        records = Records() if file is None else sampled(file, most, **choice)
        skipped.update(records.skipped)
        return records.kept

    styles = files.sentences if isinstance(files.sentences, Mapping) else {"": files.sentences}
    by_style = {
        name: read(file, recipe.corpus.max_texts, column=files.column, style=name) for name, file in styles.items()
    }
    loose, texts = list(chain(*by_style.values())), {name: [r.text for r in some] for name, some in by_style.items()}
    if files.pairs_column:
        paired = read(files.pairs, column=files.pairs_column, option="--pairs-column")
    else:
        paired = read(files.pairs, column=files.column, strict=not files.sentences)
    if isinstance(files.pairs, Location):
        require_images(paired, files.pairs, "pairs")
    pairs = [(record.text, record.key) for record in paired]
    corpus = Corpus(texts.get("", texts), recipe.corpus, pairs, recipe.decoding.blocked)
    corpus.skipped.update(skipped)
    counted = tally("Sentences", len(corpus), corpus.skipped)
    learned = set(corpus.styles)
    if empty := [file for number, file in enumerate(styles.values()) if number not in learned]:
        cause = f" {counted}" if corpus.skipped.total() else ""
        raise InputError(
            f"{empty[0] or files.pairs} holds no sentences to learn from.{cause} "
            "Give a file with a sentence on each line."
        )
    log.info(counted)
    _tell_changes(corpus, {record.text for record in loose + paired} - set(corpus.sentences))
    return corpus, loose, paired


def _tell_changes(corpus: Corpus, texts: set[str]) -> None:
    """`texts` are those that did not become a sentence as they were. No message shows a contact detail."""

    def is_changed(text: str) -> bool:
        sentences, contacts = corpus.clean(text)
        return not contacts and "".join(sentences).replace(" ", "") != plain(text).replace(" ", "")

    if changed := list(filter(is_changed, texts)):
        noise = "Markup, addresses, prices or marks for removed words"
        log.info(f'{noise} were taken out of {count(len(changed), "text")}: "{min(changed)[:80]}".')
    if corpus.contacts:
        kinds = "; ".join(f"{kind}: {number:,}" for kind, number in corpus.contacts.most_common())
        log.info(f"Contact details were taken out, with their names and lead-ins ({kinds}).")
    if corpus.config.has_older_cleaning and (
        held := sum(bool(one.contacts) for one in map(Cleaner(), corpus.sentences))
    ):
        log.warning(
            f"corpus.cleaning={corpus.config.cleaning}, which a run keeps from its start, leaves contact details in "
            f"{count(held, 'sentence')}. To take them out, train again with corpus.cleaning=3 and --overwrite."
        )


def list_sentences(files: TextFiles, recipe: Recipe, limits: Limits) -> list[str]:
    """Exactly what a captioner would learn to write, in the order of the files. It loads no model."""
    corpus, loose, paired = _read_sentences(files, recipe, limits, _excluded(files.exclude, limits, recipe))
    left, listed = Counter(corpus.sentences), []
    for sentence in (one for record in loose + paired for one in corpus.clean(record.text).sentences):
        if left[sentence]:
            left[sentence] -= 1
            listed.append(sentence)
    if not recipe.trains:
        return listed
    tokenizer = TOKENIZERS[recipe.corpus.tokens].learn(corpus)
    tokens = tokenizer.encode(listed)
    return [tokenizer.decode(tokens.row(number)) for number in range(len(listed))]


def read_corpus(files: TextFiles, recipe: Recipe, limits: Limits) -> Text:
    _check_files(files, recipe)
    listed = read_terms(files.terms, limits) if files.terms else None
    dictionary = read_dictionary(files.dictionary, limits) if files.dictionary else {}
    related = read_relationships(files.relationships, limits) if files.relationships else None
    labels = read_image_labels(files.labels, limits) if files.labels else None
    excluded = _excluded(files.exclude, limits, recipe)
    corpus, loose, paired = _read_sentences(files, recipe, limits, excluded)
    file, terms = files.sources[0], []
    if "terms" in recipe.needs:
        if not listed and recipe.corpus.language == "en" and english_share(corpus.counts) < 0.6:
            raise InputError(f"{file} does not look like English. Name its language with --language, or give --terms.")
        terms = listed or find_terms(corpus, recipe.build_pairing().term_kinds, recipe.pairing.max_terms, dictionary)
        if not any(term.kind == "object" for term in terms):
            raise InputError(
                f"{files.terms or file} names no object that uncap knows, often enough. List what to look for with "
                "--terms: on each line a word of the corpus, a tab, and its English."
            )
    described = frozenset(record.image[0] for record in loose if record.image)
    names = {record.key: record.image for record in paired}
    return Text(file, corpus, terms, described, excluded, names, related, labels)
