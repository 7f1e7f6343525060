"""Whether the bound of a check holds, and how many captions it lets out unread, over simulated checks.

The captions are those of a set's test and training images. Their references stand in for the person: a caption is
wrong if it has a content word that none of them has.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

from rows import Row, RowRunner
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.metrics.error_rates import PLANNED, Answer, Group, groups, next_step, passing, thresholds
from uncap.models.metrics.truth import verdicts
from uncap.pipelines.stored.bundles import read_bundle

_RATES = (0.1, 0.2)
_MOST_READ, _LOOK_EVERY = 400, 20

Judged = Sequence[tuple[float, bool]]
"""Each caption's confidence, and whether it is wrong."""


def judged(bundle: Bundle, data: DataSet) -> Judged:
    found = []
    pool = replace(
        data, facts=data.facts | {"test": data.facts["images"], "references": data.facts["pairs"], "instances": None}
    )
    for side, scorer in (("test", Scorer(data)), ("images", Scorer(pool))):
        captions = bundle.caption(list(data.parts(side, "encoder").features(scorer.ids)))
        each = verdicts({image: one.text for image, one in zip(scorer.texts, captions, strict=True)}, scorer.texts)
        pairs = zip(captions, each.values(), strict=True)
        found += [(one.confidence, bool(verdict.wrong)) for one, verdict in pairs if one.status == "ok"]
    return found


def holds(group: Group, totals: dict[float, int]) -> bool:
    return totals[group.min_confidence] - group.found <= group.most_wrong


def followed(drawn: Judged, max_error: float) -> list[Group]:
    """The planned draws, and then what uncap advises, for as long as that fits into the most that are read."""
    confidences = [confidence for confidence, _ in drawn]
    answers: list[Answer] = [wrong if place < PLANNED else None for place, (_, wrong) in enumerate(drawn)]
    while step := next_step(found := groups(confidences, answers), max_error):
        group, more = step
        if found[0].size - found[0].unread + more > _MOST_READ:
            break
        waiting = [n for n, answer in enumerate(answers) if answer is None and confidences[n] >= group.min_confidence]
        for place in waiting[:more]:
            answers[place] = drawn[place][1]
    return found


def every_stop(drawn: Judged) -> Iterator[Group]:
    """All that a person could be told who looks for the best group and the best moment to stop."""
    for least, share in thresholds([confidence for confidence, _ in drawn]).items():
        own: list[Answer] = [wrong for confidence, wrong in drawn if confidence >= least]
        for stop in range(_LOOK_EVERY, min(_MOST_READ, len(own)) + 1, _LOOK_EVERY):
            yield Group.of(share, least, own[:stop] + [None] * (len(own) - stop))


def simulated(captions: Judged, checks: int) -> dict[str, float]:
    shares = thresholds([confidence for confidence, _ in captions])
    totals = {least: sum(wrong for confidence, wrong in captions if confidence >= least) for least in shares}
    figures, chance = defaultdict[str, list[float]](list), random.Random(0)
    for least, share in shares.items():
        figures[f"wrong, of the most confident {share:.0%}"] = [wrong for own, wrong in captions if own >= least]
    for _ in range(checks):
        drawn = chance.sample(captions, len(captions))
        first = groups([c for c, _ in drawn], [wrong if n < PLANNED else None for n, (_, wrong) in enumerate(drawn)])
        figures[f"bound after {PLANNED}"].append(first[0].highest_error)
        figures[f"bounds held after {PLANNED}"].append(all(holds(group, totals) for group in first))
        figures["bounds held at every stop"].append(all(holds(group, totals) for group in every_stop(drawn)))
        for rate in _RATES:
            for way, found in ((f"after {PLANNED}", first), ("as advised", followed(drawn, rate))):
                best = passing(found, rate)
                is_true = not best or totals[best.min_confidence] - best.found <= rate * best.unread
                figures[f"at {rate:.0%}, {way}: out unread"].append(best.unread / len(drawn) if best else 0)
                figures[f"at {rate:.0%}, {way}: within the rate"].append(is_true)
            figures[f"at {rate:.0%}, as advised: read"].append(1 - found[0].unread / len(drawn))
    return {name: mean(values) for name, values in figures.items()}


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="*", default=("flickr8k", "aerial", "birds"), metavar="SET")
    parser.add_argument("--checks", type=int, default=1000)
    parser.add_argument("--repeat", type=int, default=1, help="count each caption so often, as in a larger collection")
    parser.add_argument("--bundles", type=Path, help="a folder with a model for each set, in place of training one")
    arguments = parser.parse_args()
    sets = read_sets(arguments)
    for name in arguments.names:
        sets[name].require("encoder")
        if arguments.bundles:
            bundle = read_bundle(Location.of(arguments.bundles / name))
        else:
            runner, row = RowRunner(), Row(sets[name], {"seed": 0})
            bundle = runner.prepared(row).calibrated(runner.bundle(row))
        captions = [*judged(bundle, sets[name])] * arguments.repeat
        print(f"\n{name}: {len(captions):,} captions")
        for figure, value in simulated(captions, arguments.checks).items():
            print(f"  {figure}: {value:.1%}", flush=True)


if __name__ == "__main__":
    main()
