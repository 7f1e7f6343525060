"""The sentence parser's tuple F1 on FACTUAL, whose scene graphs were labelled by people (Li et al., 2023)."""

import argparse
import csv
import re
from pathlib import Path
from statistics import mean

from uncap.models.metrics.intervals import interval
from uncap.models.text.english import singular
from uncap.models.text.parser import parse
from uncap.models.text.words import split

DEVELOPED_ON = 300


def lemmatised(parts: list[str]) -> tuple[str, ...]:
    """Objects in the singular; the labels have their verbs in the plain form already."""
    objects = (0,) if parts[1:2] == ["is"] else (0, 2)
    return tuple(re.sub(r"\S+$", lambda last: singular(last[0]), p) if n in objects else p for n, p in enumerate(parts))


def tuple_f1(caption: str, labelled: str) -> float:
    """As in the labels, an object is a tuple of its own only if it is in no other."""
    theirs = {lemmatised([part.strip() for part in one.split(",")]) for one in re.findall(r"\(([^()]*)\)", labelled)}
    graph = parse(split(caption))
    ours: set[tuple[str, ...]] = {*graph.triplets, *((name, "is", attribute) for name, attribute in graph.attributes)}
    ours |= {(name,) for name in graph.objects if not any(name in one for one in ours)}
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="FACTUAL's test CSV")
    with parser.parse_args().file.open() as file:
        scores = [tuple_f1(row["caption"], row["scene_graph"]) for row in csv.DictReader(file)]
    for name, part in (("developed on", scores[:DEVELOPED_ON]), ("held out", scores[DEVELOPED_ON:])):
        print("{}: {} rows, F1 {:.3f} ({:.3f} to {:.3f})".format(name, len(part), mean(part), *interval(part)))


if __name__ == "__main__":
    main()
