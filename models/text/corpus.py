"""The sentences that a captioner learns from."""

import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from uncap.models.core.config import Config, digest
from uncap.models.text import first_cleaning, second_cleaning
from uncap.models.text.blocking import BlockList
from uncap.models.text.cleaning import Cleaned, Cleaner
from uncap.models.text.parser import Graph, parse
from uncap.models.text.redactions import has_mark
from uncap.models.text.spelling import Spelling
from uncap.models.text.vocabulary import Vocabulary
from uncap.models.text.words import is_unspaced, length, split

_OLDER_CLEANING = {1: first_cleaning.clean, 2: second_cleaning.clean}


class CorpusConfig(Config):
    language: str = Field(default="en", pattern=r"^[a-z]{2,3}$")
    """The sentences' language, as an ISO 639 code."""
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """The hub name or folder of the model that finds the English for words that no dictionary has; "" for none."""
    pair_repeats: int = Field(default=3, ge=1)
    """How often each of --pairs is trained on for one use of each of --sentences."""
    min_words: int = Field(default=3, ge=1)
    """Shorter sentences are skipped."""
    max_words: int = Field(default=30, ge=1, le=500)
    """Longer sentences are skipped. In a script without spaces, a dictionary finds the words."""
    max_repeats: int = Field(default=20, ge=1)
    """The most copies kept of one sentence, and never more than 1 in 200 of the corpus."""
    max_texts: int | None = Field(default=None, ge=1)
    """The most different texts that are taken from one file of sentences, as an even sample; null for all."""
    min_count: int | None = Field(default=None, ge=1)
    """Rarer words and terms are left out. By default 5, and less in a corpus of under 4,000 sentences."""
    max_vocabulary: int = Field(default=5000, ge=1)
    """The most tokens that the captioner has, unless the corpus has more characters than that."""
    tokens: Literal["words", "subwords"] = "words"
    """subwords: the text is learned as it is. words: in lower case, without symbols or rare words, as in the papers."""
    cleaning: int = Field(default=3, ge=1, le=3)
    """The version of the rules that find sentences in a file. A run keeps the one that it began with."""
    keep_contacts: bool = False
    """Whether telephone numbers and handles stay in the sentences, and so may be written in captions."""
    split_paragraphs: bool = True
    """Whether a text of several sentences is cut into them."""
    held_out: float = Field(default=0.02, ge=0, le=0.5)
    """The share of sentences, 2,000 at most, that is kept from training to measure the loss on."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is above max_words")
        return self

    @property
    def has_older_cleaning(self) -> bool:
        return self.cleaning in _OLDER_CLEANING


class WholeText(NamedTuple):
    """The sentences that one text was cut into, in their order, and the number of its style."""

    sentences: tuple[str, ...]
    style: int = 0


class Corpus:
    """Sentences in sorted order, so that nothing of a file's order, such as its images, reaches training.

    images: for each sentence, the image that a file of pairs gave it; empty for all others.
    styles: for each sentence, the place of its style among `style_names`. Pairs are of the first.
    contacts: how many contact details of each kind were taken out.
    texts: the different texts, sorted too, and without their images. Empty if none has several sentences.
    """

    def __init__(
        self,
        texts: Iterable[str] | Mapping[str, Iterable[str]],
        config: CorpusConfig,
        pairs: Iterable[tuple[str, str]] = (),
        blocked: Iterable[str] = (),
    ) -> None:
        """`texts` may be by style. `pairs` are texts with their images. A sentence with a `blocked` word is skipped."""
        self.config = config
        self.style_names = list(texts) if isinstance(texts, Mapping) else []
        self.styles: list[int] = []
        self.sentences: list[str] = []
        self.words: list[tuple[str, ...]] = []
        self.images: list[str] = []
        self.skipped: Counter[str] = Counter()
        self.contacts: Counter[str] = Counter()
        by_style = enumerate(texts.values() if isinstance(texts, Mapping) else [texts])
        loose = ((text, "", style) for style, some in by_style for text in some)
        given = [*loose, *((*pair, 0) for pair in pairs)]
        self._cleaner = Cleaner.of(
            [one[0] for one in given], config.split_paragraphs, config.language, config.keep_contacts
        )
        ordered: list[tuple[str, str, int]] = []
        whole: set[WholeText] = set()
        for text, image, style in given:
            sentences, contacts = self.clean(text)
            whole.add(WholeText(tuple(sentences), style))
            if contacts:
                self.contacts.update(contacts)
            if contacts and not sentences:
                self.skipped["of nothing but contact details"] += 1
            elif not sentences and not config.has_older_cleaning and has_mark(text):
                self.skipped["that do not read without their removed words, such as XXXX"] += 1
            else:
                ordered += [(sentence, image, style) for sentence in sentences or [""]]
        ordered.sort()
        max_repeats, block_list = min(config.max_repeats, max(1, len(ordered) // 200)), BlockList(blocked)
        copies: Counter[tuple[tuple[str, ...], int]] = Counter()
        for sentence, image, style in ordered:
            words = tuple(map(sys.intern, split(sentence)))
            size = self._length(sentence, words)
            copies[words, style] += not image
            if size < config.min_words:
                self.skipped[f"under {config.min_words} words (corpus.min_words)"] += 1
            elif size > config.max_words:
                self.skipped[f"over {config.max_words} words (corpus.max_words)"] += 1
            elif block_list.hits(words):
                self.skipped["with a blocked word (--block)"] += 1
            elif copies[words, style] > max_repeats and not image:
                self.skipped["repeated too often (corpus.max_repeats)"] += 1
            else:
                self.sentences.append(sentence)
                self.words.append(words)
                self.images.append(image)
                self.styles.append(style)
        self.texts = self._kept_of(whole, block_list)

    @staticmethod
    def _kept_of(texts: Collection[WholeText], blocked: BlockList) -> list[WholeText]:
        """A sentence that is too short or too long to learn still shows how a text goes. A blocked word stays out."""
        if all(len(text.sentences) < 2 for text in texts):
            return []
        return sorted(t for t in texts if t.sentences and not (blocked and blocked.hits(split(" ".join(t.sentences)))))

    def clean(self, text: str) -> Cleaned:
        """One of this corpus's texts, by the version of the rules that its settings name."""
        if older := _OLDER_CLEANING.get(self.config.cleaning):
            return Cleaned(older(text, self.config.split_paragraphs), [])
        return self._cleaner(text)

    def _length(self, sentence: str, words: Sequence[str]) -> int:
        if self.config.has_older_cleaning:
            return len(words) if sentence.isascii() else len(words) - sum(map(is_unspaced, words)) // 2
        return length(sentence, words)

    def take(self, numbers: Sequence[int]) -> "Corpus":
        part = Corpus((), self.config)
        part.sentences, part.words = [self.sentences[n] for n in numbers], [self.words[n] for n in numbers]
        part.images, part.styles = [self.images[n] for n in numbers], [self.styles[n] for n in numbers]
        part.style_names, part.texts = self.style_names, self.texts
        return part

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def min_count(self) -> int:
        return self.config.min_count or min(5, 1 + len(self) // 1000)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.words))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.most_frequent(self.counts, self.min_count, self.config.max_vocabulary)

    @cached_property
    def digest(self) -> str:
        return digest(self.sentences, self.images, *([self.style_names, self.styles] if self.style_names else []))

    @cached_property
    def graphs(self) -> list[Graph]:
        """Each sentence's scene graph; none in a language that the parser does not know."""
        return list(map(parse, self.words)) if self.config.language == "en" else []

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling.learn(self.sentences, set(self.vocabulary.words))

    def held_out(self) -> Tensor:
        """A mask that hangs on the words alone: every seed has the same, and copies fall on one side."""
        share = min(self.config.held_out, 2000 / len(self))
        return torch.tensor([zlib.crc32(" ".join(words).encode()) < share * 2**32 for words in self.words])

    def unfinished(self) -> list[str]:
        """Words that are common and as good as never end a sentence, such as "a" and "with" in English."""
        last = Counter(words[-1] for words in self.words)
        common = max(10, len(self) // 200)
        return [w for w in self.vocabulary.words if self.counts[w] >= common and last[w] < self.counts[w] / 200]
