"""Which captions go out: marking those that passed a check, and holding back the rest if that is asked for."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.core.errors import InputError
from uncap.models.metrics.error_rates import passing
from uncap.models.wording.facts import Fact
from uncap.models.wording.request import Request
from uncap.pipelines.formats.captions import Captions
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.variants import SharedCaption, facts_key, variants_of
from uncap.pipelines.outputs.findings import advice, require_rate
from uncap.pipelines.progress import count
from uncap.pipelines.stored.checks import Check, Checked, run_of, wording_of

log = logging.getLogger(__name__)

_FOUND_WRONG = "it is wrong, as the check found"
_NOT = {"reviewed": "it is not reviewed", "passed": "it is not reviewed, and has not passed the check"}


def is_settled(caption: Caption) -> bool:
    """Whether a person has decided on this text, or on having none, so that it replaces an earlier one of uncap's."""
    return caption.reviewed or caption.passed or caption.reason in (_FOUND_WRONG, *_NOT.values())


def _held_back(caption: Caption, reason: str) -> Caption:
    empty = Caption("low_confidence", reason=reason, fingerprint=caption.fingerprint)
    return empty if caption.keywords is None else replace(empty, keywords=[])


@dataclass(frozen=True)
class _Changed:
    captions: Captions
    change: Callable[[str, Caption], Caption]

    def __iter__(self) -> Iterator[tuple[str, Caption]]:
        return ((name, self.change(name, caption)) for name, caption in self.captions)


@dataclass(frozen=True)
class Release:
    """least: the confidence from which the check's captions may go out unread.

    A check holds for the captions as they were. Corrections change what the model writes, even for other pictures, so
    what passes is the checked text, whatever the model writes now.
    """

    only: str | None = None
    check: Check | None = None
    least: float = 0.0

    @classmethod
    def of(
        cls, only: str | None, file: Location | None, max_error: float | None, bundle: Bundle | None, limits: Limits
    ) -> Release:
        require_rate(max_error)
        if only not in (None, *_NOT):
            raise InputError(f"--only is {only}. Give reviewed or passed.")
        if file is None and max_error is None and only != "passed":
            return cls(only)
        if file is None or max_error is None:
            raise InputError("a caption passes by a check and an accepted error. Give --check FILE and --max-error P.")
        if (check := Check.read(file, limits)).run != run_of(bundle):
            raise InputError(f"{file} is a check of another model's captions. Make a review page, and check again.")
        if (best := passing(check.groups, max_error)) is None:
            raise InputError(f"{file} passes nothing. {' '.join(advice(check, max_error))}")
        return cls(only, check, best.min_confidence)

    def require(self, requests: Sequence[Request]) -> None:
        """That the check is of one of these."""
        if not self.check or any(self.check.wording == wording_of(one) for one in requests):
            return
        then, now = self.check.wording, wording_of(requests[0])
        name = min(name for name in {*then, *now} if then.get(name) != now.get(name))
        option = "decoding.translate" if name == "translate" else f"--{name.replace('_', '-')}"
        raise InputError(f"the checked captions differ from these in {option}. Give the options that made the page.")

    @cached_property
    def _by_file(self) -> dict[tuple[str, str], dict[str, Checked]]:
        found = defaultdict[tuple[str, str], dict[str, Checked]](dict)
        for one in self.check.captions if self.check else ():
            found[one.fingerprint, one.facts][one.image_id] = one
        return found

    def _checked(self, name: str, caption: Caption, facts: Sequence[Fact]) -> Checked | None:
        """The same picture with the same facts, perhaps under another name."""
        copies = self._by_file.get((caption.fingerprint, facts_key(facts)), {})
        return copies.get(name) or (next(iter(copies.values())) if caption.fingerprint and len(copies) == 1 else None)

    def _as_checked(self, caption: Caption, checked: Checked, request: Request) -> Caption:
        assert self.check
        text, is_wrong = request.framed(checked.text), self.check.answers.get(checked.image_id)
        if is_wrong:
            return _held_back(caption, _FOUND_WRONG) if caption.text == text else caption
        if is_wrong is None and checked.confidence < max(self.least, request.options["min_confidence"] or 0):
            return caption
        if caption.text != text:
            tags = checked.text.split(", ") if request.options["tags"] and caption.keywords is None else caption.tags
            caption = replace(caption, text=text, score=None, alternatives=[], words=[], tags=tags)
        is_read = is_wrong is not None
        confidence = 1.0 if is_read else checked.confidence
        return replace(caption, status="ok", reason=None, confidence=confidence, reviewed=is_read, passed=not is_read)

    def __call__(self, captions: Captions, request: Request, facts: Mapping[str, Sequence[Fact]] | None) -> Captions:
        is_checked = self.check is not None and self.check.wording == wording_of(request)
        if not (is_checked or self.only):
            return captions

        def released(name: str, caption: Caption, own: Sequence[Fact] | None = None) -> Caption:
            own = (facts or {}).get(name, ()) if own is None else own
            if isinstance(caption, SharedCaption):
                rows = variants_of(own)
                variants = {key: released(name, one, rows[key]) for key, one in caption.variants.items()}
                caption = replace(caption, variants=variants)
            if caption.reviewed or caption.status == "unreadable":
                return caption
            if is_checked and (checked := self._checked(name, caption, own)):
                caption = self._as_checked(caption, checked, request)
            is_wanted = not self.only or caption.reviewed or (caption.passed and self.only == "passed")
            return caption if is_wanted or not caption.text else _held_back(caption, _NOT[self.only or ""])

        if is_checked and self.only != "reviewed":
            self._tell((caption, released(name, caption)) for name, caption in captions)
        return _Changed(captions, released)

    def _tell(self, pairs: Iterator[tuple[Caption, Caption]]) -> None:
        assert self.check
        same = Counter(before.text == after.text for before, after in pairs if after.passed)
        checked = next(group.unread for group in self.check.groups if group.min_confidence == self.least)
        log.info(f"{count(same.total(), 'caption')} passed the check.")
        if same[False]:
            log.info(f"{same[False]:,} of them go out as they were checked, though the model now writes others.")
        if same.total() < checked:
            log.warning(
                f"The check's bound is for {checked:,} captions together. The others have been reviewed, changed or "
                "left out, so a larger share of these may be wrong."
            )
