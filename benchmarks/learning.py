"""What corrections teach the default. The training images' own captions stand in for the person, one for each image."""

import csv
import random
import resource
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from paragraphs import findings as named_findings
from rows import Row, RowRunner
from scoring import Scorer, area_under_curve
from sets import DataSet, parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.drafting.typical import chosen_for_review
from uncap.models.matched.drafting import MatchedDrafter
from uncap.models.matching.base import ImageFeatures
from uncap.models.metrics.truth import verdicts
from uncap.models.wording.request import Request
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records

_SETS = ("fashion", "birds", "aerial", "textures")
_BOTH_WAYS = ("none", "100 chosen", "all")


class Pool:
    """A set's training images, each with its first caption."""

    def __init__(self, data: DataSet) -> None:
        records = read_records(Location.of(data.path("pairs")), Limits()).kept
        first, parts = {one.image[0]: one.text for one in reversed(records)}, data.parts("images", "encoder")
        ids = [name for name in parts.ids if name in first]
        self.texts, self.images = [first[name] for name in ids], list(parts.features(ids))
        self.embeddings = torch.stack([torch.as_tensor(one["encoder"]) for one in self.images])

    def corrected(self, bundle: Bundle, rows: Sequence[int]) -> Bundle:
        given = [Reviewed(str(row), str(row), self.texts[row]) for row in rows]
        centre = self.embeddings.float().mean(dim=0)
        return replace(bundle, corrections=Corrections(given, self.embeddings[list(rows)], centre)) if rows else bundle

    def choices(self, bundle: Bundle, seed: int) -> dict[str, Sequence[int]]:
        every, confidences = range(len(self.texts)), [one.confidence for one in bundle.caption(self.images)]
        return {
            "none": [],
            "30 chosen": chosen_for_review(self.embeddings, 30),
            "100 chosen": chosen_for_review(self.embeddings, 100),
            "100 at random": random.Random(seed).sample(every, 100),
            "100 least confident": sorted(every, key=confidences.__getitem__)[:100],
            "all": every,
        }


def change(ours: Sequence[np.ndarray], before: Sequence[np.ndarray]) -> str:
    """From each seed's figure for each image: the mean, and its change with a 95% interval over the images."""
    new, old = np.mean(ours, axis=0), np.mean(before, axis=0)
    draws = np.random.default_rng(0).integers(len(new), size=(1000, len(new)))
    low, high = np.quantile(new[draws].sum(axis=1) / old[draws].sum(axis=1) - 1, [0.025, 0.975])
    return f"{new.mean():.2f}, {new.mean() / old.mean() - 1:+.1%} ({low:+.0%} to {high:+.0%})"


def gains(data: DataSet, seeds: int) -> None:
    runner, scorer, pool = RowRunner(), Scorer(data), Pool(data)
    images = list(data.parts("test", "encoder").features(scorer.ids))
    found = defaultdict[str, defaultdict[str, list[np.ndarray]]](lambda: defaultdict(list))
    for seed in range(seeds):
        row = Row(data, {"seed": seed})
        bundle = runner.prepared(row).calibrated(runner.bundle(row))
        for name, rows in pool.choices(bundle, seed).items():
            model = pool.corrected(bundle, rows)
            guesses = model.caption(images, Request.of(model.recipe.decoding, {"guess": True}))
            found[name]["CIDEr with --guess"].append(np.array(scorer([one.text for one in guesses])["each"]))
            if name in _BOTH_WAYS:
                texts = {image: one.text for image, one in zip(scorer.texts, model.caption(images), strict=True)}
                counts = np.array([list(map(len, one)) for one in verdicts(texts, scorer.texts).values()])
                found[name]["right words"].append(counts[:, 0])
                found[name]["wrong words"].append(counts[:, 1])
    for name, figures in found.items():
        changes = (f"{figure} {change(values, found['none'][figure])}" for figure, values in figures.items())
        print(f"  {name}: {'; '.join(changes)}", flush=True)


def findings(data: DataSet) -> None:
    """A picture's score is the support of the words that name a finding. No label is learned from."""
    pool, parts, labels = Pool(data), data.parts("test", "encoder"), abnormal(data.path("labels"))
    bundle = RowRunner().bundle(Row(data, {"method": "retrieval"}))
    seen = ImageFeatures.embedded(torch.stack([torch.as_tensor(one["encoder"]) for one in parts.features()]))
    for rows in ([], range(len(pool.texts))):
        drafter = pool.corrected(bundle, rows).drafter
        assert isinstance(drafter, MatchedDrafter)
        supports = drafter.support(seen, drafter.lessons(Request.of(bundle.recipe.decoding)))
        named = torch.tensor([bool(named_findings(word)[0]) for word in drafter.support.lexicon.words])
        scores = [float(one.chances[named].sum()) for one in supports]
        sides = ([s for s, name in zip(scores, parts.ids, strict=True) if labels[name] == ill] for ill in (True, False))
        print(f"  with {len(rows)} reports, the area under the curve for a finding: {area_under_curve(*sides):.3f}")


def abnormal(labels: Path) -> dict[str, bool]:
    return {row["image"]: row["label"] != "normal" for row in csv.DictReader(labels.read_text().splitlines())}


def cost(data: DataSet) -> None:
    """Beyond the set's own, the pictures are synthetic: its embeddings again, with noise."""
    pool, bundle = Pool(data), RowRunner().bundle(Row(data, {"seed": 0}))
    for size in (100, 10_000):
        rows = torch.arange(size) % len(pool.texts)
        noise = 0.01 * torch.randn(size, pool.embeddings.shape[1], generator=torch.Generator().manual_seed(0))
        embeddings = torch.nn.functional.normalize(pool.embeddings[rows] + noise).half()
        given = [Reviewed(str(n), str(n), pool.texts[row]) for n, row in enumerate(rows.tolist())]
        start = time.process_time()
        replace(bundle, corrections=Corrections(given, embeddings, embeddings.float().mean(dim=0))).caption(
            pool.images[:1]
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"  {size:,} corrections to the first caption: {time.process_time() - start:.1f} s, {peak:.1f} GB")


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="*", default=_SETS, metavar="SET")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--measure", choices=("gains", "findings", "cost"), default="gains")
    arguments = parser.parse_args()
    for name in arguments.names:
        (data := read_sets(arguments)[name]).require("encoder")
        print(name)
        if arguments.measure == "gains":
            gains(data, arguments.seeds)
        elif arguments.measure == "findings":
            findings(data)
        else:
            cost(data)


if __name__ == "__main__":
    main()
