"""How a captioner's tokens stand for text: whole lower-case words, as in the papers, or pieces of the text as it is."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import regex
import tokenizers
import torch
from torch import Tensor

from uncap.models.core.ragged import Ragged
from uncap.models.text.blocking import BlockList
from uncap.models.text.corpus import Corpus
from uncap.models.text.redactions import has_mark, is_mark
from uncap.models.text.spelling import Spelling
from uncap.models.text.vocabulary import UNKNOWN, Vocabulary
from uncap.models.text.words import is_unspaced, split

FIRST_TOKEN = UNKNOWN + 1
_RUN = r" ?[\p{L}\p{M}\u200c\u200d]+| ?\p{N}+| ?[^\s\p{L}\p{M}\p{N}]+|\s"
_IN_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]")
_LONG, _ROOM, _LEAST_ROOM, _MEASURED = 0.99, 1.25, 24, 5000


class Tokenizer(ABC):
    """Every tokenizer keeps the first four tokens for PAD, START, END and UNKNOWN."""

    name: ClassVar[str]
    tokens_a_word: ClassVar[int]
    """The most that a caption has on average, for a tokenizer that does not know its `longest`."""
    longest: int | None = None
    """The most tokens that a caption needs. Those of formats 1 and 2 do not know."""

    @classmethod
    @abstractmethod
    def learn(cls, corpus: Corpus) -> Tokenizer: ...

    @classmethod
    @abstractmethod
    def from_document(cls, document: dict[str, Any]) -> Tokenizer: ...

    @abstractmethod
    def document(self) -> dict[str, Any]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def encode(self, sentences: Sequence[str]) -> Ragged: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    def _measured(self, corpus: Corpus) -> Self:
        """With room for the long sentences of each style. A stray very long one would only slow every search down."""
        lengths = []
        for style in set(corpus.styles):
            own = [sentence for sentence, its in zip(corpus.sentences, corpus.styles, strict=True) if its == style]
            sample = self.encode(own[:: len(own) // _MEASURED + 1]).lengths().float()
            lengths.append(math.ceil(_ROOM * sample.quantile(_LONG, interpolation="higher")))
        self.longest = max([_LEAST_ROOM, *lengths])
        return self

    def pieces(self, parts: Sequence[str]) -> Ragged:
        """The tokens of parts of sentences, each of which begins with its space if it has one."""
        return self.encode(parts)

    def barred(self, blocked: BlockList) -> Sequence[Sequence[int]] | None:
        """Every run of tokens that writes something blocked; None if only the text can tell."""
        return None if blocked else ()

    @cached_property
    def marks(self) -> Tensor:
        """The mask of the tokens that stand for removed words. Older rules of cleaning left those in the corpus."""
        texts = (self.decode([token]) for token in range(FIRST_TOKEN, len(self)))
        return torch.tensor(
            [False] * FIRST_TOKEN + [has_mark(text) or any(map(is_mark, split(text))) for text in texts]
        )

    @property
    @abstractmethod
    def words_begun(self) -> Tensor:
        """(tokens,): how many words each one begins."""

    @property
    def inside_words(self) -> Tensor:
        """The mask of the tokens that make the word before them longer."""
        return torch.zeros(len(self), dtype=torch.bool)

    @property
    def unfinished(self) -> Tensor:
        """The mask of the tokens that a caption should not end on."""
        return torch.zeros(len(self), dtype=torch.bool)


class Words(Tokenizer):
    """Rare words are unknown, and capitals and punctuation are put back by rule."""

    name, tokens_a_word = "words", 1

    def __init__(
        self, vocabulary: Vocabulary, spelling: Spelling, unfinished: Sequence[str], longest: int | None = None
    ) -> None:
        self.vocabulary, self.spelling, self._unfinished, self.longest = vocabulary, spelling, list(unfinished), longest

    @classmethod
    def learn(cls, corpus: Corpus) -> Words:
        return cls(corpus.vocabulary, corpus.spelling, corpus.unfinished())._measured(corpus)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Words:
        vocabulary, spelling = Vocabulary(document["vocabulary"]), Spelling(**document["spelling"])
        return cls(vocabulary, spelling, document["unfinished"], document.get("longest"))

    def document(self) -> dict[str, Any]:
        words, spelling = self.vocabulary.words, self.spelling.model_dump()
        return {"vocabulary": words, "spelling": spelling, "unfinished": self._unfinished, "longest": self.longest}

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, sentences: Sequence[str]) -> Ragged:
        return Ragged.of(self.vocabulary.encode(split(sentence)) for sentence in sentences)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.spelling.write(self.vocabulary.decode(tokens))

    def barred(self, blocked: BlockList) -> Sequence[Sequence[int]]:
        return blocked.token_runs(self.vocabulary)

    @cached_property
    def words_begun(self) -> Tensor:
        return (torch.arange(len(self)) >= FIRST_TOKEN).long()

    @cached_property
    def unfinished(self) -> Tensor:
        mask = torch.zeros(len(self), dtype=torch.bool)
        mask[self.vocabulary.encode(self._unfinished)] = True
        return mask


class Subwords(Tokenizer):
    """Byte-pair encoding over every character of the corpus, so nothing in it is unknown. A space leads its word."""

    name, tokens_a_word = "subwords", 3

    def __init__(self, encoding: tokenizers.Tokenizer, longest: int | None = None) -> None:
        self._encoding, self.longest = encoding, longest
        self._pieces = [""] * FIRST_TOKEN + [
            encoding.id_to_token(piece) or "" for piece in range(encoding.get_vocab_size())
        ]

    @classmethod
    def learn(cls, corpus: Corpus) -> Subwords:
        encoding = tokenizers.Tokenizer(tokenizers.models.BPE())
        encoding.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_RUN), "isolated")
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=corpus.config.max_vocabulary, min_frequency=corpus.min_count, show_progress=False
        )
        encoding.train_from_iterator((f" {sentence}" for sentence in corpus.sentences), trainer)
        return cls(encoding)._measured(corpus)

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Subwords:
        encoding = {key: value for key, value in document.items() if key != "longest"}
        return cls(tokenizers.Tokenizer.from_str(json.dumps(encoding)), document.get("longest"))

    def document(self) -> dict[str, Any]:
        return dict(json.loads(self._encoding.to_str()), longest=self.longest)

    def __len__(self) -> int:
        return len(self._pieces)

    def encode(self, sentences: Sequence[str]) -> Ragged:
        return self.pieces([f" {sentence}" for sentence in sentences])

    def pieces(self, parts: Sequence[str]) -> Ragged:
        encoded = Ragged.of(one.ids for one in self._encoding.encode_batch_fast(list(parts)))
        return Ragged(encoded.values + FIRST_TOKEN, encoded.offsets)

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join("".join([self._pieces[token] for token in tokens]).split())

    @cached_property
    def inside_words(self) -> Tensor:
        return torch.tensor([bool(_IN_WORD.match(piece)) and not is_unspaced(piece) for piece in self._pieces])

    @cached_property
    def words_begun(self) -> Tensor:
        def begun(piece: str) -> int:
            unspaced = sum(map(is_unspaced, split(piece)))
            return unspaced or int(piece.startswith(" ") and (piece == " " or bool(_IN_WORD.search(piece))))

        return torch.tensor(list(map(begun, self._pieces)))


TOKENIZERS: dict[str, type[Tokenizer]] = {kind.name: kind for kind in (Words, Subwords)}
