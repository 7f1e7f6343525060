"""From text as it is found, in web pages and catalogues, to sentences that are otherwise as their writer left them.

This is version 3 of `corpus.cleaning`. A run continues only with the sentences that it began with, so after a release
any change to what this gives needs a new version, and a copy of these rules such as second_cleaning.py.
"""

import html
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html.entities import html5
from typing import NamedTuple, Self

import regex

from uncap.models.text import contacts
from uncap.models.text.lead_ins import without_contacts
from uncap.models.text.markup import without_markup
from uncap.models.text.redactions import HOLE, Redactions, has_mark, with_holes
from uncap.models.text.sentences import blocks_of, has_lower_case_paragraphs, sentences_of

# Every repeat is bounded or possessive, so that a hostile line costs linear time.
_ENTITY = regex.compile(r"&(#?\w{1,32}+;)")
_MAY_HOLD_NOISE = regex.compile(r"[/\p{Sc}]|\.\p{L}|\d ?(?:USD|EUR|GBP)")
_NOISE = regex.compile(
    r"""(?:https?://|www\.)[!-~]++
      | (?<![\w./@-])[\w./@-]{1,200}?\.(?:jpe?g|png|gif|webp|html?|com|org|net)\b(?:[/\#][!-~]*+)?
      | \p{Sc}\ ?\d[\d.,]{0,20}(?<=\d)
      | (?<![\d.,])\d[\d.,]{0,20}+\ ?(?:\p{Sc}|(?:USD|EUR|GBP)\b)""",
    regex.VERBOSE | regex.IGNORECASE,
)
_INVISIBLE = regex.compile(r"[\0\u00ad\u200b\u2060\ufeff]|\x1b\[[\d;]{0,20}m")
# Most captions are one plain sentence, in which no rule would find anything.
_PLAIN_SENTENCE = regex.compile(r"(?!.* dot )[a-zA-Z]++(?:(?:,? |['-])[a-zA-Z]++)++(?: ?\.)?")


class Cleaned(NamedTuple):
    sentences: list[str]
    contacts: list[str]
    """The kind of each contact detail that was taken out."""


def _visible(text: str) -> str:
    """An entity needs its semicolon, or "cut&copy" would end in ©."""
    text = _ENTITY.sub(
        lambda found: html.unescape(found[0]) if "#" in found[0] else html5.get(found[1], found[0]), text
    )
    return _INVISIBLE.sub("", text)


def plain(text: str) -> str:
    """One spelling of what looks the same: entities resolved, accents composed, and single spaces."""
    return " ".join(unicodedata.normalize("NFC", _visible(text)).split())


def _without_noise(block: str) -> str:
    return plain(_NOISE.sub(" ", block)) if _MAY_HOLD_NOISE.search(block) else block


@dataclass(frozen=True)
class Cleaner:
    """Gives a text's sentences, without markup, lists' marks, contact details, web addresses, file names and prices.

    Marks for removed words go too, and with them any sentence that does not read without its missing words.

    lower_case: whether a sentence inside a paragraph may start with a small letter.
    sign_offs:  telephone numbers, each with the words that are known to come before it.
    """

    split_paragraphs: bool = True
    language: str = "en"
    keep_contacts: bool = False
    lower_case: bool = False
    sign_offs: Mapping[str, str] = field(default_factory=dict)
    redactions: Redactions = field(default_factory=Redactions)

    @classmethod
    def of(cls, texts: Sequence[str], split_paragraphs: bool, language: str, keep_contacts: bool) -> Self:
        """With what only the whole corpus shows."""
        sign_offs = {} if keep_contacts else contacts.learn_sign_offs(texts)
        lower_case = has_lower_case_paragraphs(texts)
        return cls(split_paragraphs, language, keep_contacts, lower_case, sign_offs, Redactions.of(texts))

    def __call__(self, text: str) -> Cleaned:
        if _PLAIN_SENTENCE.fullmatch(text) and not has_mark(text):
            return Cleaned([text], [])
        text = with_holes(_visible(contacts.mark_sign_off(text, self.sign_offs)), in_markup=True)
        text = with_holes(without_markup(text))
        blocks = list(filter(None, map(plain, blocks_of(text))))
        if self.keep_contacts:
            blocks, found = list(map(_without_noise, blocks)), []
        else:
            blocks = [_without_noise(contacts.mark_addresses(block)) for block in blocks]
            blocks = [contacts.mark_telephones(block, first=not place) for place, block in enumerate(blocks)]
            found = contacts.kinds_in("".join(blocks))
        if self.split_paragraphs or found or HOLE in text:
            blocks = [sentence for block in blocks for sentence in sentences_of(block, self.language, self.lower_case)]
        blocks = without_contacts(blocks) if found else blocks
        parts = list(filter(None, (self.redactions.mended(one) if HOLE in one else one for one in blocks)))
        return Cleaned([" ".join(parts)] if parts and not self.split_paragraphs else parts, found)


def clean(text: str, split_paragraphs: bool = True) -> list[str]:
    return Cleaner(split_paragraphs)(text).sentences
