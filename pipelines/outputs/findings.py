"""What a check shows, as figures and in words."""

from typing import Any

from uncap.models.core.errors import InputError
from uncap.models.metrics.error_rates import PLANNED, Group, next_step, passing
from uncap.pipelines.progress import count
from uncap.pipelines.stored.checks import Check


def require_rate(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < 1:
        raise InputError(f"--max-error is {max_error:g}. Give a share between 0 and 1, such as 0.1 for 10%.")


def _figures(group: Group) -> dict[str, Any]:
    return {
        "share": group.share,
        "min_confidence": group.min_confidence,
        "captions": group.size,
        "checked": group.drawn,
        "wrong": group.wrong,
        "unread": group.unread,
        "error_at_most": group.highest_error,
    }


def _named(group: Group) -> str:
    return "all captions" if group.share == 1 else f"the most confident {group.share:.0%}"


def _at_most(group: Group) -> str:
    """Rounded up, so that it stays true."""
    return f"{-(-1000 * group.most_wrong // max(group.unread, 1)) / 10:g}%"


def _of_all(check: Check) -> list[str]:
    whole, *others = check.groups
    lines = [f"{whole.wrong:,} of {count(whole.drawn, 'caption')} drawn at random had an error."]
    if whole.unread:
        lines += [f"At most {_at_most(whole)} of the other {whole.unread:,} have an error (95% sure)."]
    else:
        lines = [f"All {whole.size:,} captions have been read, and {whole.found:,} had an error."]
    if whole.drawn < PLANNED <= whole.size / 2:
        skipped = check.captions[whole.drawn].image_id
        lines += [f"The bound is much closer once the first {PLANNED} draws all have an answer. The next is {skipped}."]
    return lines + [
        f"Of {_named(group)}, {group.wrong:,} of {group.drawn:,} had one, and at most {_at_most(group)} of the other "
        f"{group.unread:,} have."
        for group in others
        if group.unread and group.highest_error < whole.highest_error
    ]


def advice(check: Check, max_error: float) -> list[str]:
    best, step, rate = passing(check.groups, max_error), next_step(check.groups, max_error), f"{100 * max_error:g}%"
    lines = [f"At {rate} error, no caption may go out unread."]
    if best and best.share == 1:
        return [f"At {rate} error, all {best.unread:,} may go out unread."]
    if best:
        least = best.min_confidence
        lines = [f"At {rate} error, the {best.unread:,} with a confidence of {least:g} or more may go out unread."]
    if step:
        group, more = step
        lines += [
            f"Check about {more:,} more from {_named(group)}. If they are wrong as often as those so far, the other "
            f"{group.unread - more:,} of these may go out."
        ]
    elif not best:
        lines += ["Checking more is unlikely to change that. Review captions, or give the model corrections first."]
    return lines


def findings(check: Check, max_error: float | None) -> dict[str, Any]:
    """The figures of all captions; and with `max_error`, the group that has `passed` and what to check `next`."""
    require_rate(max_error)
    found, lines = _figures(check.groups[0]) | {"groups": list(map(_figures, check.groups))}, _of_all(check)
    if max_error is not None:
        best, step = passing(check.groups, max_error), next_step(check.groups, max_error)
        found |= {"passed": best and _figures(best), "next": step and _figures(step[0]) | {"more": step[1]}}
        lines += advice(check, max_error)
    return found | {"summary": "\n".join(lines)}
