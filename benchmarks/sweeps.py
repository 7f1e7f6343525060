"""Whether the pair-free objective can be trusted: against CIDEr on test images that no trial ever saw.

ranking: 16 random trials, none stopped early, and the rank correlation of the two scores.
search:  a 16-trial sweep of a wide space that does not start from the default, and its model's CIDEr.
"""

import csv
import logging
from pathlib import Path
from typing import Any

import yaml
from scipy.stats import spearmanr

import uncap
from rows import Scorer
from sets import DataSet, parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.pipelines.stored.bundles import read_bundle

SWEEPS: dict[str, dict[str, Any]] = {
    "ranking": {
        "settings": {"sweep.sampler": "random", "sweep.early_stopping": False, "training.epochs": 1},
        "space": {
            "training.learning_rate": {"low": 5e-4, "high": 1e-2, "log": True},
            "training.max_epoch": {"low": 6000, "high": 20_000, "log": True},
            "captioner.width": [32, 64, 96],
            "captioner.dropout": {"low": 0.0, "high": 0.3},
            "captioner.feature_noise": {"low": 0.0, "high": 1.5},
            "pairing.candidates": {"low": 1, "high": 64, "log": True},
            "decoding.beams": [3, 8, 16],
            "reranking.weight": {"low": 0.1, "high": 10.0, "log": True},
        },
    },
    "search": {
        # The sizes of the `matched` table, whose first row is the default to compare with.
        "settings": {"captioner.width": 96, "captioner.feed_forward": 192, "training.epochs": 3},
        "space": {
            "training.learning_rate": {"low": 2e-4, "high": 2e-2, "log": True},
            "training.label_smoothing": {"low": 0.0, "high": 0.3},
            "captioner.dropout": {"low": 0.0, "high": 0.4},
            "captioner.feature_noise": {"low": 0.0, "high": 2.0},
            "pairing.candidates": {"low": 1, "high": 64, "log": True},
            "pairing.concepts": {"low": 0, "high": 20},
            "decoding.length_penalty": {"low": 0.3, "high": 1.8},
        },
    },
}


def cider_of(model: Path, scorer: Scorer) -> float:
    captions = read_bundle(Location.of(model)).caption(list(scorer.images.values()))
    return float(scorer([caption.text for caption in captions])["figures"]["CIDEr"])


def sweep(name: str, data: DataSet, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    (space := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(SWEEPS[name]["space"]))
    settings = SWEEPS[name]["settings"] | {"sweep.from_default": False}
    uncap.sweep(data.place("images"), data.path("sentences"), folder, trials=16, space=space, settings=settings)


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("sweep", choices=SWEEPS)
    parser.add_argument("set")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uncap").setLevel(logging.INFO)
    data = read_sets(arguments)[arguments.set]
    data.extract()
    sweep(arguments.sweep, data, folder := data.work / "sweeps" / f"{arguments.sweep}-{arguments.set}")
    scorer = Scorer(data)
    if arguments.sweep == "search":
        print(f"The sweep's model has a CIDEr of {cider_of(folder / 'model', scorer):.3f}.")
        return
    trials = [row for row in csv.DictReader((folder / "trials.csv").read_text().splitlines()) if row["objective"]]
    scores = sorted((float(t["objective"]), cider_of(folder / "trials" / t["trial"] / "model", scorer)) for t in trials)
    print("objective, CIDEr:", "; ".join(f"{ours:.3f}, {theirs:.3f}" for ours, theirs in scores))
    for name, part in (("all", scores), ("the better half by the objective", scores[len(scores) // 2 :])):
        print(f"Spearman over {name} ({len(part)} trials): {spearmanr(*zip(*part, strict=True)).statistic:.2f}")


if __name__ == "__main__":
    main()
