"""Scores on scene graphs: our own F-score, on our parser; and SPICE, for those who have its parser."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from uncap.models.core.errors import InputError
from uncap.models.metrics.toolkit import java_version, tokenised
from uncap.models.text.english import COLOURS, word_set
from uncap.models.text.parser import parse
from uncap.models.text.words import split

_SIZES = word_set("small large big little tiny huge tall short long giant wide narrow")
_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")

Tuples = dict[str, set[tuple[str, ...]]]


def _tuples(texts: Sequence[str]) -> Tuples:
    """By category. An object is its last word, and no synonyms are known."""
    found: Tuples = defaultdict(set)
    for graph in (parse(split(text)) for text in texts):
        found["object"].update((name.split()[-1],) for name in graph.objects)
        found["attribute"].update((name.split()[-1], attribute) for name, attribute in graph.attributes)
        found["relation"].update((one.split()[-1], link, other.split()[-1]) for one, link, other in graph.triplets)
    found["colour"] = {pair for pair in found["attribute"] if pair[1] in COLOURS}
    found["count"] = {pair for pair in found["attribute"] if pair[1].isdecimal()}
    found["size"] = {pair for pair in found["attribute"] if pair[1] in _SIZES}
    return {"": found["object"] | found["attribute"] | found["relation"], **found}


def graph_scores(captions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """The F-score of a caption's tuples against those of all its references, as a mean over the images whose
    references have a tuple of that category. Graph_colour_right is the share of named colours that they confirm.
    """
    scores: defaultdict[str, list[float]] = defaultdict(list)
    for image, caption in captions.items():
        ours, theirs = _tuples([caption]), _tuples(references[image])
        for category, wanted in theirs.items():
            if wanted:
                shared, name = ours[category] & wanted, f"Graph_{category}".rstrip("_")
                scores[name].append(2 * len(shared) / (len(ours[category]) + len(wanted)))
        scores["Graph_colour_right"] += [pair in theirs["colour"] for pair in ours["colour"]]
    return {name: sum(values) / len(values) for name, values in sorted(scores.items()) if values}


def require_spice() -> None:
    """The toolkit would download the jars if they were missing."""
    import pycocoevalcap

    folder = Path(next(iter(pycocoevalcap.__path__))) / "spice" / "lib"
    if not java_version() or not all((folder / jar).is_file() for jar in _JARS):
        raise InputError(f"SPICE needs Java, and {' and '.join(_JARS)} in {folder}. Add them, or take --metric graph.")


def spice(captions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> dict[str, float]:
    from pycocoevalcap.spice.spice import Spice

    ours, theirs = tokenised({i: [captions[i]] for i in captions}), tokenised({i: references[i] for i in captions})
    with contextlib.redirect_stdout(sys.stderr):
        return {"SPICE": float(Spice().compute_score(theirs, ours)[0])}
