"""A run's own record of corrections. It is apart from any model, and is only ever added to."""

from __future__ import annotations

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from typing import Any

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.core.versions import StoredFormat
from uncap.pipelines.formats.corrections import Correction

HISTORY = StoredFormat("history of corrections")
"""JSON Lines: this header, and then an event on each line. The events of one command have the same `round`."""

Event = dict[str, Any]
_OF_AN_IMAGE = ("image_id", "caption", "source", "fingerprint", "style")
_TEXTS = dict.fromkeys(("corrected", "no_caption", "withdrawn"), _OF_AN_IMAGE) | {"renamed": ("style", "to")}
_Key = tuple[str, str, str]


def _place(one: Correction) -> str:
    """A source is the image's own file, or an archive."""
    own = posixpath.basename(one.source) == posixpath.basename(one.name.replace("\\", "/"))
    return one.source if own else f"{one.source}/{one.name}"


def same_file(one: Correction, other: Correction) -> bool:
    """Of two that are about the same bytes: whether they are not about two copies."""
    if one.source and other.source:
        return one.name == other.name or _place(one) == _place(other)
    return f"/{one.name}".endswith(f"/{other.name}") or f"/{other.name}".endswith(f"/{one.name}")


def _after(earlier: Sequence[Correction], later: Sequence[Correction]) -> list[Correction]:
    """What stands for some bytes in one style and length after a round.

    The later replace the earlier, whatever their names. But copies that were once corrected side by side, such as one
    photo of a shirt for each size, are from then on corrected one by one.
    """
    kept = list(earlier) if len(earlier) > 1 else []
    for one in later:
        kept = [old for old in kept if not same_file(one, old)] + [one]
    return [one for one in kept if not one.withdrawn]


def _correction(event: Event) -> Correction:
    name, text, source, fingerprint, style = (event[key] for key in _OF_AN_IMAGE)
    length, struck = event.get("length", ""), tuple(event.get("struck", ()))
    withdrawn = not text and event["event"] != "no_caption"
    return Correction(name, text, source, fingerprint, style, length, struck, withdrawn)


def _event(one: Correction) -> Event:
    kind = "withdrawn" if one.withdrawn else "corrected" if one.text else "no_caption"
    optional = {key: value for key, value in (("length", one.length), ("struck", list(one.struck))) if value}
    return {"event": kind} | dict(zip(_OF_AN_IMAGE, one, strict=False)) | optional


def _checked(event: Event) -> Event:
    texts = [*(event[key] for key in _TEXTS[event["event"]]), event.get("length", ""), *event.get("struck", ())]
    if not isinstance(event["round"], int) or not all(isinstance(text, str) for text in texts):
        raise TypeError("a value is of the wrong type")
    return event


@dataclass
class History:
    file: Location
    events: list[Event]

    @staticmethod
    def is_in(file: Location) -> bool:
        return json.dumps(HISTORY.header["format"]).encode() in file.head().partition(b"\n")[0]

    @classmethod
    def read(cls, file: Location) -> History:
        """Empty if there is no file yet."""
        if not file.exists():
            return cls(file, [])
        lines, events, number = file.read().splitlines() or [b""], [], 1
        try:
            HISTORY.version_of(json.loads(lines[0]), file)
            for line in lines[1:]:
                number += 1
                events += [_checked(json.loads(line))] if line.strip() else []
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"line {number} of {file} is damaged. It holds the run's corrections: mend the line, or restore it."
            ) from error
        return cls(file, events)

    def _append(self, events: Sequence[Event]) -> None:
        if not events:
            return
        time = datetime.now(UTC).isoformat(timespec="seconds")
        number = self.events[-1]["round"] + 1 if self.events else 1
        self.events += [{"round": number, "time": time} | event for event in events]
        lines = (json.dumps(line, ensure_ascii=False) + "\n" for line in (HISTORY.header, *self.events))
        self.file.write("".join(lines).encode(errors="backslashreplace"))

    def add(self, corrections: Iterable[Correction], origin: str) -> None:
        """One round. `origin` says, for people, where they came from."""
        self._append([_event(one) | {"from": origin} for one in corrections])

    def rename(self, styles: Mapping[str, str]) -> None:
        """Records that these styles go on under other names. A model without styles has one, whose name is empty."""
        self._append([{"event": "renamed", "style": old, "to": new} for old, new in styles.items()])

    def style_among(self, style: str, styles: Sequence[str]) -> str:
        """The name that a model with these styles has for it. One that the model lacks keeps its own."""
        names = [style]
        renames = [(event["style"], event["to"]) for event in reversed(self.events) if event["event"] == "renamed"]
        for name in names:
            names += [other for pair in renames if name in pair for other in pair if other not in names]
        first = styles[0] if styles and "" in names else style
        return next((name for name in names if name in (styles or [""])), first)

    def given(self) -> list[Correction]:
        """All that ever were, and the withdrawals."""
        return [_correction(event) for event in self.events if event["event"] != "renamed"]

    def standing(self, styles: Sequence[str]) -> list[Correction]:
        """Those that are neither replaced nor withdrawn, the latest last, under these names for their styles."""
        today: dict[str, str] = {}
        among, rounds = cache(lambda style: self.style_among(style, styles)), []
        for _, events in groupby(reversed(self.events), lambda event: event["round"]):
            given = []
            for event in events:
                if event["event"] == "renamed":
                    old, new = str(event["style"]), str(event["to"])
                    today[old] = today.get(new, new)
                else:
                    given.append(_correction(event)._replace(style=among(today.get(event["style"], event["style"]))))
            rounds.append(given[::-1])
        found: dict[_Key, list[Correction]] = {}
        for given in reversed(rounds):
            for key, later in _by_image(given).items():
                found[key] = _after(found.pop(key, []), later)
        return [one for copies in found.values() for one in copies]

    def news_in(self, corrections: Sequence[Correction], styles: Sequence[str]) -> list[Correction]:
        """Without those that would change nothing, so that a command which is run again adds no round.

        A word that was struck out stays so when its caption is edited again, unless it is put back.
        """
        standing = _by_image(self.standing(styles))
        corrections = [
            one.striking(word for old in standing.get(_key(one), ()) if same_file(one, old) for word in old.struck)
            for one in corrections
        ]
        changes = {
            key
            for key, later in _by_image(corrections).items()
            if set(_after(standing.get(key, []), later)) != set(standing.get(key, []))
        }
        return [one for one in corrections if _key(one) in changes]


def _key(one: Correction) -> _Key:
    return one.fingerprint, one.style, one.length


def _by_image(corrections: Iterable[Correction]) -> dict[_Key, list[Correction]]:
    found = defaultdict(list)
    for one in corrections:
        found[_key(one)].append(one)
    return found
