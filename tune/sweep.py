"""A sweep from start to end: what is held out, the trials, and the best model."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml
from optuna.distributions import distribution_to_json

from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import Workers, await_room, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.core.versions import StoredFormat
from uncap.pipelines.evaluate import read_references
from uncap.pipelines.formats.ids import match
from uncap.pipelines.steps.corpora import Text, TextFiles, read_corpus
from uncap.pipelines.steps.ground import Grounded, ground
from uncap.pipelines.steps.progress import count, progress
from uncap.pipelines.steps.settings import Settings, parse_yaml
from uncap.pipelines.stored.bundles import read_bundle, write_bundle
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train import check_ids, train, train_classifier
from uncap.tune import results
from uncap.tune.objective import Judge
from uncap.tune.spaces import Space, default_point, make_space
from uncap.tune.study import Study, outcome
from uncap.tune.trial import QUARTERS, Trial

log = logging.getLogger(__name__)

FORMAT = StoredFormat("sweep folder", 1)
_MANIFEST = "sweep.yaml"
_MOST_IMAGES, _MOST_SENTENCES = 500, 20_000


@dataclass(frozen=True)
class Sweep:
    """ids: the images that a model may train on. references: those that judge instead of the pair-free objective."""

    location: Location
    store: Store
    ids: Sequence[str]
    text: Text
    settings: Settings
    space: Space
    references: dict[str, list[str]]

    @classmethod
    def plan(
        cls,
        location: Location,
        store: Store,
        files: TextFiles,
        settings: Settings,
        space: Location | None,
        references: Location | None,
    ) -> Sweep:
        """Reads and checks every input."""
        recipe, judged = settings.recipe, {}
        searched = make_space(space, recipe, settings.given)
        text = read_corpus(files, recipe, settings.limits)
        if references:
            read = read_references(references, settings.limits, None, None, recipe.corpus.language)
            judged = {
                ours: read.texts[theirs] for ours, theirs in match({i: (i,) for i in store.ids}, read.names).items()
            }
            if not 2 <= len(judged) < len(store):
                raise InputError(
                    f"{references} describes {len(judged):,} of the {count(len(store), 'image')} of {store.location}. "
                    "The store needs both: a few images with references to judge on, and others to train on."
                )
            excluded = text.excluded
            text = replace(text, excluded=lambda name: name in judged or excluded(name))
        ids = [name for name in store.ids if not text.excluded(name)]
        if len(ids) < 20 or len(text.corpus) < 100:
            raise InputError("a sweep needs at least 20 images and 100 sentences, to hold some out. Use uncap train.")
        check_ids(text, ids)
        sweep = cls(location, store, ids, text, settings, searched, judged)
        sweep._check_place()
        return sweep

    def _manifest(self) -> dict[str, Any]:
        hashes = [facts["hash"] for facts in self.text.inputs().values()]
        return FORMAT.header | {
            "inputs": digest(hashes, self.store.digest(self.ids), self.references),
            "settings": self.settings.recipe.model_dump(mode="json"),
            "held-out share": self.settings.sweep.held_out,
            "space": {key: distribution_to_json(distribution) for key, distribution in self.space.items()},
            "objective": "references (pairs were used)" if self.references else "pair-free",
        }

    def _check_place(self) -> None:
        file = self.location / _MANIFEST
        if self.location.is_folder() and file.exists():
            FORMAT.check(older := parse_yaml(file), self.location)
            if changed := [key for key, value in self._manifest().items() if older.get(key) != value]:
                raise InputError(
                    f"{self.location} holds a sweep that differs in its {changed[0]}. Choose another --out."
                )
        elif self.location.exists() and (not self.location.is_folder() or self.location.children()):
            raise InputError(f"{self.location} is there already, and is not a sweep. Name a new or empty folder.")

    def _ground(self, ids: Sequence[str], text: Text, cluster: Cluster, workers: int | None) -> Grounded:
        recipe, folder = self.settings.recipe, self.location / "trials" / "extractor"
        extractor = train_classifier(self.store, ids, text, recipe, folder, cluster, workers)
        return ground(self.store, ids, text, recipe.build_pairing().term_kinds, cluster, extractor)

    def _hold_out(self, cluster: Cluster, workers: int | None) -> tuple[Grounded, Judge]:
        """What the trials train on, and their judge. It depends on no seed, so all sweeps on these inputs compare."""
        store, corpus, kinds = self.store, self.text.corpus, self.settings.recipe.build_pairing().term_kinds
        if self.references:
            images = [row.regions for row in store.rows(list(self.references))]
            judge = Judge.with_references(images, [*self.references.values()])
            return self._ground(self.ids, self.text, cluster, workers), judge
        share = self.settings.sweep.held_out
        judged = sorted(sorted(self.ids, key=digest)[: max(2, min(_MOST_IMAGES, round(share * len(self.ids))))])
        # By the words, so that all copies of a sentence fall on one side.
        limit = min(share, _MOST_SENTENCES / len(corpus)) * 2**32
        held = [zlib.crc32(" ".join(words).encode(), 1) < limit for words in corpus.words]
        kept, unseen = (corpus.take([n for n, side in enumerate(held) if side == out]) for out in (False, True))
        grounded = self._ground(sorted(set(self.ids) - set(judged)), replace(self.text, corpus=kept), cluster, workers)
        images = [row.regions for row in store.rows(judged)]
        return grounded, Judge.pair_free(images, unseen, grounded, kinds == "phrases")

    def run(self, cluster: Cluster, trials: int, workers: int | None) -> Location:
        """Brings the study up to `trials` trials, and returns the best model. The caller has claimed the folder."""
        (self.location / _MANIFEST).write(yaml.safe_dump(self._manifest(), sort_keys=False).encode())
        with Study.open(self.location / "study.db") as study:
            study.retry_interrupted()
            if len(study.ended()) < trials:
                self._search(study, cluster, trials, workers)
            if (best := study.best()) is None:
                raise RuntimeError(f"no trial got to its end. Trial 0 {outcome(study.ended()[0])}.")
            objective = "CIDEr against the references" if self.references else "pair-free CIDEr"
            page = results.page(self.location.name, study, self.space, objective, bool(self.references))
            (self.location / "report.html").write(page)
            (self.location / "trials.csv").write(results.table(study, self.space))
        recipe = self.settings.recipe.with_settings(best.params)
        config = yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        (self.location / "best.yaml").write(config.encode())
        used = "Pairs were used to choose it." if self.references else "No pair was used to choose it."
        log.info(f"Trial {best.number} is the best, with a {objective} of {best.value:.4f}. {used}")

        log.info("Training its settings once more, on the images and sentences that were held out too.")
        final = Run(self.location / "best")
        train(self.store, self.text, recipe, final, cluster, workers, overwrite=True)
        bundle = read_bundle(final.model)
        chosen = f"the best of {count(trials, 'trial')} by {objective}"
        write_bundle(replace(bundle, facts=bundle.facts | {"chosen": chosen}), self.location / "model")
        return self.location / "model"

    def _search(self, study: Study, cluster: Cluster, trials: int, workers: int | None) -> None:
        config, recipe, nodes = self.settings.sweep, self.settings.recipe, nodes_of(cluster)
        from uncap.tune.search import search

        if workers and workers > 1:
            each = team = replace(training_workers(nodes, workers, cluster.gpus), cpus=config.cpus)
            # The trial itself only waits, and must not hold a CPU that its workers need.
            resources = {"memory": float(1 << 20)}
        else:
            on_gpus = cluster.gpus != 0 and any(node.gpus for node in nodes)
            each, team = Workers(1, config.cpus, config.gpus * on_gpus), None
            resources = each.resources
        if not (at_once := each.fitting(nodes) // each.count):
            raise InputError(f"no trial fits on the cluster with sweep.cpus={config.cpus}. Ask for fewer.")
        check_nodes(cluster, [self.store.location], [self.location])
        await_room(each, cluster.wait_seconds)

        grounded, judge = self._hold_out(cluster, workers)
        grounded.require_overlap()
        if config.from_default and not study.optuna.trials:
            study.optuna.enqueue_trial(default_point(self.space, recipe))
        left = trials - len(study.ended())
        log.info(f"Running {count(left, 'trial')}, {at_once} at a time, judged on {count(len(judge.images), 'image')}.")
        trial = Trial(
            self.location / "trials",
            recipe,
            grounded,
            judge,
            team,
            cluster.on_loopback,
            cluster.wait_seconds,
            QUARTERS if config.early_stopping else QUARTERS[-1:],
        )
        with progress("Trials", trials) as advance:
            try:
                search(
                    study,
                    trial,
                    self.space,
                    config,
                    left,
                    at_once=at_once,
                    resources=resources,
                    advance=advance,
                )
            finally:
                study.save()
        if len(study.ended()) < trials:
            raise RuntimeError(f"Ray Tune ended after {count(len(study.ended()), 'trial')}. Run the command again.")
