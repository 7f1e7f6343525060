"""Version 1 of cleaning.py, which the runs that began with it go on with. Never change it."""

import html
import unicodedata

import regex

_CODE = regex.compile(r"<(script|style)\b.{0,20000}?</\1>|<!--.{0,2000}?-->", regex.IGNORECASE | regex.DOTALL)
_BLOCK = regex.compile(r"</?(?:p|br|div|li|ul|ol|tr|td|h[1-6])\b[^<>]{0,500}+>|[•\n]", regex.IGNORECASE)
_TAG = regex.compile(r"</?[a-zA-Z][^<>]{0,500}+>")
_MAY_HOLD_NOISE = regex.compile(r"[@/\p{Sc}]|\.\p{L}|\d ?(?:USD|EUR|GBP)")
_NOISE = regex.compile(
    r"""(?:https?://|www\.)[!-~]++
      | (?<![\w.+-])[\w.+-]{1,64}+@[\w.-]++
      | (?<![\w./-])[\w./-]{1,200}?\.(?:jpe?g|png|gif|webp|html?|com|org|net)\b(?:[/\#][!-~]*+)?
      | \p{Sc}\ ?\d[\d.,]{0,20}(?<=\d)
      | (?<![\d.,])\d[\d.,]{0,20}+\ ?(?:\p{Sc}|(?:USD|EUR|GBP)\b)""",
    regex.VERBOSE | regex.IGNORECASE,
)
_BOUNDARY = regex.compile(
    r"""(?<=[.!?])(?<!\b(?:\p{L}|Mr|Mrs|Ms|Dr|St|Mt|vs|No|approx)\.)\ (?=["“«]?\p{Lu}) | (?<=[。！？])""",
    regex.VERBOSE,
)
_INVISIBLE = regex.compile(r"[\0\u00ad\u200b\u2060\ufeff]|\x1b\[[\d;]{0,20}m")


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", html.unescape(text))).split())


def clean(text: str, split_paragraphs: bool = True) -> list[str]:
    text = _INVISIBLE.sub("", html.unescape(text))
    blocks = _BLOCK.split(_CODE.sub(" ", text))
    blocks = [plain(_TAG.sub("", block)) for block in blocks]
    blocks = [plain(_NOISE.sub(" ", block)) if _MAY_HOLD_NOISE.search(block) else block for block in blocks]
    parts = [part for block in blocks for part in _BOUNDARY.split(block)] if split_paragraphs else [" ".join(blocks)]
    return [part.strip() for part in parts if part.strip()]
