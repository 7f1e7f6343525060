"""What a sweep gains over the default, on test images that no trial ever saw.

It runs `uncap tune`'s trials one after another in this process, with its space, sampler, judge and choice of a winner.
With corrections, each seed draws the reviewed pictures of the pool, one caption of each, and the trials. The default
gets the same corrections. With --corrections 0, the sweep is pair-free, and no trial is stopped early.
"""

import random
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial
from scipy.stats import spearmanr

from rows import Row, RowRunner
from scoring import Scorer, lead
from sets import DataSet, parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.wording.request import Request
from uncap.pipelines.formats.corrections import Correction
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from uncap.pipelines.review.stage import corrected
from uncap.pipelines.settings import TRAINING_SECTIONS, SweepConfig, gather
from uncap.pipelines.stored.bundles import read_bundle
from uncap.pipelines.train.prepare import Prepared
from uncap.tune.reviewed import Review
from uncap.tune.search import sampler_for
from uncap.tune.spaces import Space, default_point, make_space
from uncap.tune.study import Study
from uncap.tune.sweep import Sweep
from uncap.tune.trial import DETAILS, QUARTERS, Trial
from uncap.tune.winner import STAND_IN_MARGIN, winner_of


def run_trials(trial: Trial, space: Space, count: int, seed: int) -> list[FrozenTrial]:
    with Study.open(trial.folder / "study.db") as study:
        study.optuna.sampler = sampler_for(study, space, SweepConfig(), seed)
        study.optuna.enqueue_trial(default_point(space, trial.recipe))
        for _ in range(count):
            asked, result = study.optuna.ask(space), dict[str, Any]()
            trial(asked.number, asked.params, result.update)
            for name in DETAILS:
                asked.set_user_attr(name, result[name])
            study.optuna.tell(asked, result["objective"])
        return study.ended()


def review_of(data: DataSet, prepared: Prepared, count: int, seed: int) -> Review:
    """The pool's own captions stand in for the person."""
    file, parts, captions = Location.of(data.path("pairs")), prepared.images.parts, defaultdict(list)
    assert parts
    for record in read_records(file, Limits()).kept:
        captions[record.image[0]].append(record.text)
    draw, entries = random.Random(seed), parts.first.entries
    names = draw.sample(sorted(captions.keys() & entries.keys()), count)
    given = [Correction(name, draw.choice(captions[name]), "", entries[name].fingerprint) for name in names]
    return Review(file, given, parts.location, {}, Limits())


class Bench:
    """One set."""

    def __init__(self, data: DataSet, trials: int, guess: bool) -> None:
        data.require("encoder")
        self.data, self.trials, self.guess, self.scorer = data, trials, guess, Scorer(data)
        self.images = list(data.parts("test", "encoder").features(self.scorer.ids))

    def scored(self, bundle: Bundle) -> dict[str, Any]:
        captions = bundle.caption(self.images, Request.of(bundle.recipe.decoding, {"guess": self.guess}))
        return self.scorer([caption.text for caption in captions])

    def with_corrections(self, count: int, seeds: int, folder: Location) -> None:
        runner, row = RowRunner(), Row(self.data, {"seed": 0})
        prepared = runner.prepared(row)
        model, pairs = prepared.calibrated(runner.bundle(row)), []
        space = make_space(None, model.recipe, (), reviewed=True, guess=self.guess)
        for seed in range(seeds):
            review = review_of(self.data, prepared, count, seed)
            judge = replace(review.judge(model, prepared), guess=self.guess)
            trial = Trial(folder / str(seed), model.recipe, prepared, judge, None, True, 0, QUARTERS[-1:], model)
            winner = winner_of(run_trials(trial, space, self.trials, seed), "cross-validated CIDEr", 0)
            assert winner
            print(f"Seed {seed}: {winner.reason} {winner.trial.params}", flush=True)
            taught = corrected(model, review.given, review.file, [review.store], {}, Limits())
            usual, recipe = self.scored(taught), model.recipe.with_settings(winner.trial.params)
            pairs.append((usual, usual if winner.is_default else self.scored(replace(taught, recipe=recipe))))
        for name in ("CIDEr", "second half", "Right_words", "Wrong_words", "Declined"):
            before, after = np.mean([[side["figures"][name] for side in pair] for pair in pairs], axis=0)
            print(f"{name}: the default {before:.3f}, the sweep's model {after:.3f}")
        leads = np.array([np.subtract(swept["each"], usual["each"]) for usual, swept in pairs])
        print(f"Lead in CIDEr: {lead(leads.mean(axis=0))}; by seed {leads.mean(axis=1).round(3)}", flush=True)

    def pair_free(self, folder: Location) -> None:
        row = Row(self.data, {"seed": 0})
        settings = gather("tune", (*TRAINING_SECTIONS, "encoder"), None, {"corpus.language": self.data.language}, {})
        store = Location.of(self.data.place("images", "encoder"))
        sweep = Sweep.of(folder / "sweep", store, row.files(), settings, None, None, guess=self.guess)
        prepared, judge = sweep.hold_out(RowRunner().prepared(row).images, None, None)
        judge = replace(judge, guess=self.guess)
        trial = Trial(folder, sweep.plan.recipe, prepared, judge, None, True, 0, QUARTERS[-1:])
        trials = run_trials(trial, sweep.space, self.trials, 0)
        winner = winner_of(trials, "pair-free CIDEr", STAND_IN_MARGIN)
        assert winner
        print(winner.reason)
        models = (read_bundle(folder / str(one.number) / "model") for one in trials)
        ours, true = [one.value for one in trials], [self.scored(model)["figures"]["CIDEr"] for model in models]
        print("objective, CIDEr:", "; ".join(f"{a:.3f}, {b:.3f}" for a, b in zip(ours, true, strict=True)))
        print(f"Spearman over {len(trials)} trials: {spearmanr(ours, true).statistic:.2f}", flush=True)


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("set", nargs="+")
    parser.add_argument("--corrections", type=int, default=200)
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--guess", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.set:
        print(name, flush=True)
        bench = Bench(read_sets(arguments)[name], arguments.trials, arguments.guess)
        with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
            if arguments.corrections:
                bench.with_corrections(arguments.corrections, arguments.seeds, Location.of(Path(folder)))
            else:
                bench.pair_free(Location.of(Path(folder)))


if __name__ == "__main__":
    main()
