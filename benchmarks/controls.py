"""How well a model follows what it is told: facts, styles, lengths and neutral wording.

The models are those of quality.py, and share its --work folder.
"""

import csv
import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import mean
from typing import Any

import numpy as np
import torch
from pycocoevalcap.cider.cider import Cider
from scipy import sparse
from torch.nn import functional

from rows import Row, RowRunner
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.metrics.intervals import interval
from uncap.models.text.words import split
from uncap.models.wording.facts import facts_of
from uncap.models.wording.neutral import ENGLISH, neutral
from uncap.models.wording.request import ImageFacts, Request

RUNNER = RowRunner()


class Trial:
    """One seed's model of a set, and the set's test images."""

    def __init__(self, data: DataSet, seed: int) -> None:
        data.require("encoder")
        row, self.scorer = Row(data, {"seed": seed}), Scorer(data)
        self.bundle = RUNNER.prepared(row).calibrated(RUNNER.bundle(row))
        self.images = list(data.parts("test", "encoder").features(self.scorer.ids))

    def request(self, **options: Any) -> Request:
        """For the fullest captions, which are what CIDEr compares."""
        return Request.of(self.bundle.recipe.decoding, options | {"guess": True})

    def captions(self, known: Sequence[ImageFacts] | None = None, **options: Any) -> list[str]:
        return [caption.text for caption in self.bundle.caption(self.images, self.request(**options), known)]

    def cider(self, captions: Sequence[str], change: Callable[[int, str], str] = lambda _, text: text) -> np.ndarray:
        """Each image's, after the same change to its caption and its references."""
        sides = (self.scorer.texts.values(), ([caption] for caption in captions))
        words = [{n: [" ".join(split(change(n, t))) for t in texts] for n, texts in enumerate(side)} for side in sides]
        return Cider().compute_score(*words)[1]


def lead(name: str, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> None:
    low, high = interval(np.mean(ours, axis=0) - np.mean(theirs, axis=0))
    seeds = ", ".join(f"{one.mean() - other.mean():+.3f}" for one, other in zip(ours, theirs, strict=True))
    print(f"{name}: CIDEr {np.mean(ours):.3f} against {np.mean(theirs):.3f} ({low:+.3f} to {high:+.3f}; seeds {seeds})")


def facts(sets: dict[str, DataSet], seeds: range) -> None:
    trials, file = [Trial(sets["fashion"], seed) for seed in seeds], sets["fashion"].root / "fashion/dev.facts.csv"
    table = {row.pop("image"): row for row in csv.DictReader(file.read_text().splitlines())}
    true, chance = [table[name] for name in trials[0].scorer.ids], random.Random(0)
    brands = sorted({row["brand"] for row in true} - {""})
    invented = {brand: "".join(chance.choices("aeiklmnoruvz", k=7)).title() for brand in brands}
    unknown = [row | {"brand": invented.get(row["brand"], "")} for row in true]
    values = {name: {" ".join(split(row[name])) for row in true + unknown} - {""} for name in true[0]}

    def without_facts(image: int, text: str) -> str:
        words = split(" ".join([*true[image].values(), *unknown[image].values()]))
        return " ".join(word for word in split(text) if word not in words)

    def contradicts(caption: str, row: dict[str, str]) -> bool:
        for value in sorted(filter(None, row.values()), key=len, reverse=True):
            caption = caption.replace(value, " 0 ", 1)
        return any(f" {other} " in f" {' '.join(split(caption))} " for n in row if row[n] for other in values[n])

    plain = [trial.cider(trial.captions(), without_facts) for trial in trials]
    for name, rows, given in (
        ("the table", true, facts_of(true)),
        ("each row alone", true, [facts_of([row])[0] for row in true]),
        ("brands that the corpus lacks", unknown, facts_of(unknown)),
    ):
        found = [trial.captions(list(map(ImageFacts, given))) for trial in trials]
        pairs = [pair for captions in found for pair in zip(captions, rows, strict=True)]
        held = mean(all(value in caption for value in row.values()) for caption, row in pairs)
        first = mean(caption.startswith(row["brand"]) for caption, row in pairs if row["brand"])
        print(f"{name}: {held:.1%} hold their facts, {first:.1%} begin with the brand", end=", ")
        print(f"{mean(contradicts(*pair) for pair in pairs):.1%} name another value")
        lead(
            "  without the facts' words", [t.cider(c, without_facts) for t, c in zip(trials, found, strict=True)], plain
        )


def style_classifier(corpora: Sequence[Sequence[str]]) -> Callable[[Sequence[str]], torch.Tensor]:
    """Logistic regression on lower-case words and their pairs, with as many sentences of each style.

    It is of another kind than the naive Bayes that ranks the model's beams, but has the same features.
    """
    size, columns = min(map(len, corpora)), dict[tuple[str, ...], int]()

    def features(texts: Sequence[str], learn: bool = False) -> torch.Tensor:
        rows = [{*zip(words), *pairwise(words)} for words in map(split, texts)]
        for gram in sorted(set().union(*rows)) if learn else ():
            columns[gram] = len(columns)
        cells = [(row, columns[gram]) for row, grams in enumerate(rows) for gram in grams if gram in columns]
        table = sparse.coo_array(
            (np.ones(len(cells), np.float32), tuple(zip(*cells, strict=True))), (len(rows), len(columns))
        )
        return torch.sparse_coo_tensor(
            np.array(table.coords), table.data, table.shape, check_invariants=True
        ).coalesce()

    inputs = features([text for corpus in corpora for text in random.Random(0).sample(corpus, size)], learn=True)
    targets = torch.arange(len(corpora)).repeat_interleave(size)
    weights, biases = (torch.zeros(rows, len(corpora), requires_grad=True) for rows in (len(columns), 1))
    optimiser = torch.optim.LBFGS([weights, biases], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        total = (
            functional.cross_entropy(inputs @ weights + biases, targets, reduction="sum") + weights.square().sum() / 2
        )
        total.backward()
        return total

    optimiser.step(loss)
    return lambda texts: (features(texts) @ weights + biases).argmax(dim=1)


def styles(sets: dict[str, DataSet], seeds: range) -> None:
    data = sets["styles"]
    files = {name: data.root / file for name, file in data.facts["styles"].items()}
    classify = style_classifier([file.read_text().splitlines() for file in files.values()])
    trials = [Trial(data, seed) for seed in seeds]
    for number, name in enumerate(files):
        found = [trial.captions(style=name) for trial in trials]
        share = mean(float((classify(captions) == number).float().mean()) for captions in found)
        print(f"{name}: {share:.1%} are classified so. {found[0][0]} {found[0][1]}")
        if not number:
            own = [Trial(sets["flickr8k"], seed) for seed in seeds]
            lead(
                "  against a model of its own",
                list(map(Trial.cider, trials, found)),
                [t.cider(t.captions()) for t in own],
            )


def wording(sets: dict[str, DataSet], seeds: range) -> None:
    trials = [Trial(sets["flickr8k"], seed) for seed in seeds]
    for length in ("short", "medium", "long"):
        figures = [trial.scorer(trial.captions(length=length))["figures"] for trial in trials]
        words, unfinished, cider = (mean(one[name] for one in figures) for name in ("Words", "Unfinished", "CIDEr"))
        print(f"{length}: {words:.1f} words, {unfinished:.1%} end on a linking word, CIDEr {cider:.3f}")
    found = [trial.captions(neutral=True) for trial in trials]
    written = {word for captions in found for caption in captions for word in split(caption)}
    print(f"neutral: gendered words: {sorted(written & ENGLISH.keys())}. All its words: {' '.join(sorted(written))}")
    ours = [trial.cider(one, lambda _, text: neutral(text, {}, True)) for trial, one in zip(trials, found, strict=True)]
    lead("  with neutral references", ours, [trial.cider(trial.captions()) for trial in trials])


def main() -> None:
    parser, measures = parser_with_sets(__doc__), {one.__name__: one for one in (facts, styles, wording)}
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.measures:
        measures[name](read_sets(arguments), range(arguments.seeds))


if __name__ == "__main__":
    main()
