"""How many unread captions are wrong, from a random sample that a person has read.

The captions stand in a random order, and so does every group of those above some confidence. A group's sample is its
captions from the first up to the first that has no answer. The bounds are exact for drawing without replacement, and
all of them hold together in 95% of all orders, wherever the person stops. So any group, and any accepted error rate,
may be chosen after seeing them: this is Learn-then-Test (Angelopoulos et al., 2021) with Bonferroni's correction.

Half of the 5% goes to the hypergeometric bound on the first 100 of all captions. The rest is shared by one confidence
sequence for each group (Waudby-Smith and Ramdas, 2020), which is wider, but holds after every draw.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

SHARES = (1.0, 0.75, 0.5, 0.25, 0.1)
"""Of the captions, the most confident first, that make up each group."""
PLANNED = 100
PLANNED_RISK, GROUP_RISK = 0.025, 0.025 / len(SHARES)
TENTHS = 9
"""A number of wrong captions is tested against 0, 1, ... 8 tenths of it."""
_STEPS = [5 * round(1.15**step) for step in range(50)]

Answer = bool | None
"""Whether a caption is wrong. None if nobody has read it."""


def _log_ways(size: int, total: np.ndarray | int, wrong: np.ndarray | int, right: np.ndarray | int) -> np.ndarray:
    """The ways to draw so many wrong and right captions in one given order, if `total` of `size` are wrong."""
    return (
        gammaln(total + 1) - gammaln(total - wrong + 1) + gammaln(size - total + 1) - gammaln(size - total - right + 1)
    )


def _is_ruled_out(size: int, totals: np.ndarray, wrong: np.ndarray | int, right: np.ndarray | int) -> np.ndarray:
    """A mean of likelihood ratios is a martingale, so under the true total it seldom ever gets this large."""
    fewer = totals * np.arange(TENTHS)[:, None] // 10
    ratios = _log_ways(size, fewer, wrong, right) - _log_ways(size, totals, wrong, right)
    return np.asarray(np.exp(ratios.clip(max=50)).mean(axis=0) >= 1 / GROUP_RISK)


@lru_cache(maxsize=1 << 16)
def _most_at_any_stop(size: int, wrong: int, right: int) -> int:
    totals = np.arange(wrong, size - right + 1)
    return int(totals[~_is_ruled_out(size, totals, wrong, right)].max())


@lru_cache(maxsize=1 << 10)
def _most_as_planned(size: int, wrong: int) -> int:
    """The upper end of the exact two-sided 95% interval."""
    fewer = np.arange(wrong + 1)
    orders = gammaln(PLANNED + 1) - gammaln(fewer + 1) - gammaln(PLANNED - fewer + 1) - _log_ways(size, 0, 0, PLANNED)

    def is_unlikely(total: int) -> bool:
        return bool(np.exp(orders + _log_ways(size, total, fewer, PLANNED - fewer)).sum() <= PLANNED_RISK)

    return wrong + bisect_left(range(wrong, size - PLANNED + wrong + 1), True, key=is_unlikely) - 1


class Group(NamedTuple):
    """The captions from one confidence up. drawn, wrong: of its sample. found: all the wrong ones that were read.

    most_wrong: the bound on how many of the `unread` are.
    """

    share: float
    min_confidence: float
    size: int
    drawn: int
    wrong: int
    found: int
    unread: int
    most_wrong: int

    @classmethod
    def of(cls, share: float, min_confidence: float, answers: Sequence[Answer]) -> "Group":
        sample = [bool(answer) for answer in takewhile(lambda answer: answer is not None, answers)]
        size, drawn, wrong = len(answers), len(sample), sum(sample)
        most, found, unread = _most_at_any_stop(size, wrong, drawn - wrong), answers.count(True), answers.count(None)
        if share == 1 and drawn >= PLANNED:
            planned = _most_as_planned(size, sum(sample[:PLANNED]))
            most = (
                min(most, planned) if planned * drawn >= wrong * size else most
            )  # Unless later draws speak against it.
        return cls(
            share,
            min_confidence,
            size,
            drawn,
            wrong,
            found,
            unread,
            min(unread, most - found if most >= found else size),
        )

    @property
    def highest_error(self) -> float:
        return self.most_wrong / max(self.unread, 1)

    def more_needed(self, max_error: float) -> int | None:
        """About how many more draws would let it pass, if they are wrong as often as those so far. None if that is
        over half of the unread.
        """
        rate, planned = self.wrong / max(self.drawn, 1), PLANNED - self.drawn if self.share == 1 else 0
        more = np.unique([planned, *_STEPS])
        more = more[(more > 0) & (2 * more <= self.unread)]
        further = (rate * more).round().astype(int)
        wrong, too_many = (
            self.wrong + further,
            self.found + further + (max_error * (self.unread - more)).astype(int) + 1,
        )
        enough = _is_ruled_out(self.size, too_many, wrong, self.drawn + more - wrong)
        for place in np.flatnonzero(more == planned):
            enough[place] |= _most_as_planned(self.size, int(wrong[place])) < too_many[place]
        return int(more[enough][0]) if enough.any() else None


def thresholds(confidences: Sequence[float]) -> dict[float, float]:
    """Each group's least confidence, and its share. Groups that ties make the same are one."""
    ranked, found = sorted(confidences, reverse=True), dict[float, float]()
    for share in SHARES if ranked else ():
        found.setdefault(ranked[math.ceil(share * len(ranked)) - 1], share)
    return found


def groups(confidences: Sequence[float], answers: Sequence[Answer]) -> list[Group]:
    """Of captions in their random order. The first holds them all."""
    return [
        Group.of(share, least, [answer for own, answer in zip(confidences, answers, strict=True) if own >= least])
        for least, share in thresholds(confidences).items()
    ]


def passing(found: Sequence[Group], max_error: float) -> Group | None:
    """The largest whose unread captions may go out."""
    return next((group for group in found if group.unread and group.highest_error <= max_error), None)


def next_step(found: Sequence[Group], max_error: float) -> tuple[Group, int] | None:
    """The group from which further draws are likely to let the most captions out for each, and how many it needs."""
    already = best.unread if (best := passing(found, max_error)) else 0
    steps = [(group, more) for group in found if group.unread > already and (more := group.more_needed(max_error))]
    gains = {(group, more): (group.unread - more - already) / more for group, more in steps}
    return max((step for step in gains if gains[step] > 0), key=gains.__getitem__, default=None)
