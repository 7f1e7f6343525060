"""The review page: one file, which needs no server, for approving, correcting and checking captions."""

import base64
import hashlib
import heapq
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.drafting.typical import chosen_for_review
from uncap.models.metrics import error_rates
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import located
from uncap.models.wording.facts import Fact
from uncap.models.wording.request import Request
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.variants import facts_key
from uncap.pipelines.pages import render
from uncap.pipelines.pages.cards import named_regions, weak_words
from uncap.pipelines.pages.pictures import LARGEST, Pictures
from uncap.pipelines.pages.review_rows import of_files, of_rows
from uncap.pipelines.progress import count, progress
from uncap.pipelines.stored.checks import Check, Checked, run_of, wording_of

log = logging.getLogger(__name__)

MOST_SHOWN = 20_000
MOST_CHECKED = 200_000
"""A check's file holds all of its captions."""
_MOST_SUGGESTED = 100
_SIDES = {100: LARGEST, 1000: 400, 4000: 280, MOST_SHOWN: 192}
"""The page holds its pictures, so the more there are, the smaller each is."""


@dataclass(frozen=True)
class Background:
    """What the captions were made from. table: the user's, which names the images. language: the captions'."""

    bundle: Bundle | None = None
    facts: Mapping[str, Sequence[Fact]] = field(default_factory=dict)
    table: Location | None = None
    language: str = "en"


def learned_from(bundle: Bundle | None) -> set[str]:
    """The fingerprints of the pictures of which it was given a caption: as a correction in any style, or as a pair."""
    given = (bundle.corrections, bundle.pairs) if bundle else ()
    return {one.fingerprint for some in given if some for one in some.captions}


def _check(captions: Captions, request: Request, background: Background) -> Check | None:
    learned, facts = learned_from(background.bundle), background.facts
    unread = (
        Checked(
            name, one.fingerprint, facts_key(facts.get(name, ())), request.unframed(one.text), float(one.confidence)
        )
        for name, one in captions
        if one.status == "ok" and not (one.reviewed or one.keywords_only or one.fingerprint in learned)
    )
    if len(found := list(islice(unread, MOST_CHECKED + 1))) > MOST_CHECKED:
        log.warning(f"The page offers no check: one covers at most {MOST_CHECKED:,} captions. Caption fewer at a time.")
        return None
    return Check.drawn(run_of(background.bundle), wording_of(request), found) if found else None


def _first_draws(check: Check, most: int) -> Iterator[str]:
    """Those of each group."""
    for least in error_rates.thresholds([one.confidence for one in check.captions]):
        yield from islice((one.image_id for one in check.captions if one.confidence >= least), most)


def _suggested(captions: Captions, total: int, bundle: Bundle | None) -> list[str]:
    """Typical pictures that are unlike each other, and unlike those that are reviewed: a fifth, or 100 at most."""
    some = ((name, one.embedding) for name, one in captions if one.embedding and not one.reviewed)
    if not (found := dict(islice(some, 0, None, 1 + total // MOST_SHOWN))):
        return []
    data, names = bytearray(b"".join(map(base64.b64decode, found.values()))), list(found)
    embeddings = torch.frombuffer(data, dtype=torch.float16).view(len(names), -1)
    reviewed = bundle.corrections.embeddings if bundle and bundle.corrections else None
    most = min(_MOST_SUGGESTED, total // 5, MOST_SHOWN // 5)
    return [names[row] for row in chosen_for_review(embeddings, most, reviewed)] if most else []


def _shown(captions: Captions, suggested: Sequence[str], drawn: Collection[str]) -> list[tuple[str, Caption]]:
    """The suggested come first, and then the least confident. The reviewed and the unreadable need nobody."""
    ranks = {name: rank for rank, name in enumerate(suggested)}

    def place(one: tuple[str, Caption]) -> tuple[int, bool, bool, float]:
        name, caption = one
        return ranks.get(name, len(ranks)), caption.status == "unreadable", caption.reviewed, caption.confidence

    return sorted(
        heapq.nsmallest(
            MOST_SHOWN, captions, key=lambda one: (one[0] not in ranks and one[0] not in drawn, place(one))
        ),
        key=place,
    )


def _words(text: str, caption: Caption, facts: Sequence[Fact], language: str) -> list[dict[str, Any]]:
    """Those that claim something, in their order. A fact is one, whatever its length. support: only if it is weak."""
    words, found, place = located(text), dict[str, dict[str, Any]](), 0
    claims, weak = (
        {one.word.lower() for one in caption.words},
        {one.word.lower(): one.support for one in weak_words(caption)},
    )
    phrases = sorted(filter(None, (fact.phrase for fact in facts)), key=len, reverse=True)
    while place < len(words):
        word, start, _ = words[place]
        given = next((len(one) for one in phrases if one == tuple(w for w, *_ in words[place : place + len(one)])), 0)
        place += given or 1
        spelled = text[start : words[place - 1][2]]
        if given:
            found[spelled.lower()] = {"word": spelled, "given": True}
        elif spelled.lower() in claims or not (claims or (language == "en" and word in FUNCTION_WORDS)):
            found.setdefault(
                spelled.lower(), {"word": spelled} | ({"support": weak[k]} if (k := spelled.lower()) in weak else {})
            )
    return list(found.values())


def _entry(name: str, caption: Caption, pictures: Pictures, request: Request, background: Background) -> dict[str, Any]:
    """Without the prefix and the suffix, which are no part of a correction."""
    text, facts = request.unframed(caption.text), background.facts.get(name, ())
    return {
        "id": name,
        "caption": text,
        "status": caption.status,
        "reason": caption.reason,
        "confidence": caption.confidence,
        "reviewed": caption.reviewed,
        "words": _words(text, caption, facts, background.language),
        "facts": [(fact.column.name or "Fact", fact.value) for fact in facts],
        "alternatives": [request.unframed(text) for text, _ in caption.alternatives],
        "regions": [{"term": region.term, "box": region.box} for region in named_regions(caption)],
        "shape": round(pictures.shape(name), 4),
        "source": pictures.source(name),
        "fingerprint": pictures.fingerprint(name),
    }


def _add_notes(entries: Sequence[dict[str, Any]], pictures: Pictures, background: Background) -> None:
    ids, table = dict.fromkeys(entry["id"] for entry in entries), background.table
    rows = of_rows(table, ids, pictures.limits) if table else {}
    files = of_files(list(filter(None, map(pictures.file, ids))), background.language, pictures.limits)
    for entry in entries:
        notes = [*rows.get(entry["id"], ()), *files.get(entry["id"], ())]
        entry["notes"] = [note for note in notes if note[1] != entry["caption"] and note not in entry["facts"]]


def review(captions: Captions, pictures: Pictures, request: Request, background: Background | None = None) -> bytes:
    background, total = background or Background(), sum(1 for _ in captions)
    check, suggested = _check(captions, request, background), _suggested(captions, total, background.bundle)
    shown = _shown(captions, suggested, set(_first_draws(check, MOST_SHOWN // 25)) if check else ())
    pictures.keep_within(side := next(side for most, side in _SIDES.items() if len(shown) <= most))
    entries, embedded = [], []
    with progress("Making the review page", len(shown)) as advance:
        for name, caption in shown:
            entries.append(_entry(name, caption, pictures, request, background))
            embedded.append(pictures.whole(name, side) or "")
            advance(len(entries))
    _add_notes(entries, pictures, background)
    if missing := sum(
        not picture and one["status"] != "unreadable" for picture, one in zip(embedded, entries, strict=True)
    ):
        log.warning(f"The page lacks {count(missing, 'picture')}: the images have moved or changed. Extract again.")
    script = render("review.js")
    rules = {name.lower(): getattr(error_rates, name) for name in ("PLANNED", "PLANNED_RISK", "GROUP_RISK", "TENTHS")}
    data = {
        "entries": entries,
        "style": request.options["style"] or "",
        "length": request.options["length"] or "",
        "suggested": len(suggested),
        "check": check and check.document,
        "groups": list(error_rates.thresholds([one.confidence for one in check.captions] if check else ()).items()),
        "rules": rules,
    }
    return render(
        "review.html",
        data=data,
        pictures=embedded,
        total=total,
        chances=any(caption.words for _, caption in shown),
        missing=missing,
        script=script.decode(),
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
    )
