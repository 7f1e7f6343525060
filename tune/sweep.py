"""A sweep from start to end: what is held out, the trials, and the best model."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import yaml
from optuna.distributions import distribution_to_json, json_to_distribution

from uncap.cluster.connection import Cluster
from uncap.cluster.preflight import check_new_nodes, check_nodes
from uncap.cluster.private_ray import autoscales
from uncap.cluster.resources import Workers, await_room, nodes_of, training_workers
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.core.versions import Document
from uncap.models.methods import CAPTION_TIME, Recipe
from uncap.models.text.terms import find_mentions
from uncap.pipelines.evaluate.stage import read_references
from uncap.pipelines.formats.ids import match
from uncap.pipelines.progress import count, progress
from uncap.pipelines.settings import Settings, parse_yaml
from uncap.pipelines.stored.bundles import read_bundle, write_bundle
from uncap.pipelines.stored.identity import changed_settings, hash_forms
from uncap.pipelines.stored.migrations import SWEEP
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.train.corpora import Text, TextFiles, read_corpus
from uncap.pipelines.train.plan import Plan
from uncap.pipelines.train.prepare import Prepared, TrainingImages, embed
from uncap.pipelines.train.stage import check_ids, forget_prepared, prepare, train, training_images
from uncap.tune import results
from uncap.tune.objective import Judge
from uncap.tune.reviewed import Review
from uncap.tune.spaces import Space, default_point, make_space
from uncap.tune.study import Study, outcome
from uncap.tune.trial import QUARTERS, Trial
from uncap.tune.winner import STAND_IN_MARGIN, winner_of

log = logging.getLogger(__name__)

_IDENTITY = ("objective", "corrections", "inputs", "held-out share", "space")
_MANIFEST = "sweep.yaml"
_MOST_IMAGES, _MOST_SENTENCES = 500, 20_000


def _older(location: Location) -> Document | None:
    if location.is_folder() and (location / _MANIFEST).exists():
        return SWEEP.read(parse_yaml(location / _MANIFEST), location)
    if location.exists() and (not location.is_folder() or location.children()):
        raise InputError(f"{location} is there already, and is not a sweep. Name a new or empty folder.")
    return None


@dataclass(frozen=True)
class Sweep:
    """ids: the images that a model may train on. references, review: what judges instead of the pair-free objective.

    guess: whether the captions of --guess are judged.
    """

    location: Location
    plan: Plan
    ids: Sequence[str]
    text: Text
    settings: Settings
    space: Space
    references: dict[str, list[str]]
    older: Document | None
    review: Review | None
    guess: bool

    @classmethod
    def of(
        cls,
        location: Location,
        store: Location,
        files: TextFiles,
        settings: Settings,
        space: Location | None,
        references: Location | None,
        corrections: Location | None = None,
        guess: bool = False,
    ) -> Sweep:
        """Reads and checks every input."""
        if references and corrections:
            raise InputError(
                f"--references and --corrections both say what judges the trials. Give {references} or {corrections}."
            )
        older, judged = _older(location), {}
        if older and guess and not older.get("guess", True):
            raise InputError(f"{location} holds a sweep that was judged without --guess. Choose another --out.")
        guess = older.get("guess", True) if older else guess  # Sweeps that do not say were all judged with it.
        plan = Plan.of(store, settings, files, older)
        searched = {key: json_to_distribution(stored) for key, stored in older["space"].items()} if older else {}
        if space or not older:  # An older sweep keeps its space, since the default one may have changed.
            searched = make_space(space, plan.recipe, settings.given, searched, bool(corrections), guess)
        text = read_corpus(files, plan.recipe, settings.limits)
        if references:
            read = read_references(references, settings.limits, None, None, plan.recipe.corpus.language)
            judged = {
                ours: read.texts[theirs] for ours, theirs in match({i: (i,) for i in plan.ids}, read.names).items()
            }
            if not 2 <= len(judged) < len(plan.ids):
                raise InputError(
                    f"{references} describes {len(judged):,} of the {count(len(plan.ids), 'image')} of {store}. "
                    "The store needs both: a few images with references to judge on, and others to train on."
                )
            excluded = text.excluded
            text = replace(text, excluded=lambda name: name in judged or excluded(name))
        ids = [name for name in plan.ids if not text.excluded(name)]
        if len(ids) < 20 or len(text.corpus) < 100:
            raise InputError("a sweep needs at least 20 images and 100 sentences, to hold some out. Use uncap train.")
        check_ids(text, ids)
        review = Review.read(corrections, store, text.corpus.style_names, settings) if corrections else None
        sweep = cls(location, plan, ids, text, settings, searched, judged, older, review, guess)
        sweep._check(sweep._manifest())
        return sweep

    def _manifest(self) -> Document:
        objective = "references (pairs were used)" if self.references else "pair-free"
        return SWEEP.header | {
            "settings": self.plan.recipe.model_dump(mode="json"),
            "named": sorted(self.settings.chosen),
            "held-out share": self.settings.sweep.held_out,
            "space": {key: distribution_to_json(distribution) for key, distribution in self.space.items()},
            "objective": "corrections (pairs were used)" if self.review else objective,
            "corrections": self.review.digest if self.review else None,
            "guess": self.guess,
        }

    def _check(self, manifest: Document) -> None:
        if self.older is None:
            return
        changed = ["settings"] if changed_settings(self.older, self.plan.recipe, free=()) else []
        changed += [key for key in _IDENTITY if key in manifest and self.older.get(key) != manifest[key]]
        if changed:
            raise InputError(f"{self.location} holds a sweep that differs in its {changed[0]}. Choose another --out.")

    def hold_out(self, images: TrainingImages, cluster: Cluster | None, workers: int | None) -> tuple[Prepared, Judge]:
        """What the trials train on, and their judge. It depends on no seed, so all sweeps on these inputs compare."""
        recipe, corpus, folder = self.plan.recipe, self.text.corpus, self.location / "trials"
        assert images.parts
        if self.review:
            prepared = prepare(images, self.text, recipe, folder, cluster, workers)
            return prepared, self.review.judge(prepared.assemble(recipe, None, {}), prepared)
        if self.references:
            judge = Judge.with_references(list(images.parts.features([*self.references])), [*self.references.values()])
            return prepare(images, self.text, recipe, folder, cluster, workers), judge
        share = self.settings.sweep.held_out
        judged = sorted(sorted(images.ids, key=digest)[: max(2, min(_MOST_IMAGES, round(share * len(images.ids))))])
        rest = replace(images, ids=sorted(set(images.ids) - set(judged)))
        # By the words, so that all copies of a sentence fall on one side.
        limit = min(share, _MOST_SENTENCES / len(corpus)) * 2**32
        held = [zlib.crc32(" ".join(words).encode(), 1) < limit for words in corpus.words]
        kept, unseen = ([n for n, side in enumerate(held) if side == out] for out in (False, True))
        whole = embed(rest, self.text, recipe.matching, cluster) if "embeddings" in recipe.needs else None
        text = replace(self.text, corpus=corpus.take(kept))
        prepared = prepare(rest, text, recipe, folder, cluster, workers, embeddings=whole and whole.take(kept))
        inputs = replace(
            prepared.matching_inputs(recipe), corpus=corpus.take(unseen), embeddings=whole and whole.take(unseen)
        )
        if inputs.terms:
            mentions = find_mentions(inputs.corpus, text.terms, recipe.build_pairing().term_kinds == "phrases")
            inputs = replace(inputs, terms=replace(inputs.terms, mentions=mentions))
        return prepared, Judge.pair_free(list(images.parts.features(judged)), inputs)

    def run(self, cluster: Cluster, trials: int, workers: int | None, precision: str = "auto") -> Location:
        """Brings the study up to `trials` trials, and returns the best model. The caller has claimed the folder."""
        images = training_images(self.plan, cluster, self.settings.limits, precision)
        images = replace(images, ids=[name for name in images.ids if not self.text.excluded(name)])
        hashes = [facts["hash"] for facts in self.text.inputs().values()]
        forms = [digest(hashes, form, self.references) for form in hash_forms(images.inputs()["images"]["hash"])]
        stored = self.older["inputs"] if self.older else None
        manifest = self._manifest() | {"inputs": stored if stored in forms else forms[0]}
        self._check(manifest)
        if self.older is None:
            (self.location / _MANIFEST).write(yaml.safe_dump(manifest, sort_keys=False).encode())
        with Study.open(self.location / "study.db") as study:
            study.retry_interrupted()
            if len(study.ended()) < trials:
                self._search(study, images, cluster, trials, workers)
            objective, used = self._objective()
            margin = 0 if self.references or self.review else STAND_IN_MARGIN
            if (winner := winner_of(study.ended(), objective, margin)) is None:
                raise RuntimeError(f"no trial got to its end. Trial 0 {outcome(study.ended()[0])}.")
            verdict = f"{winner.reason} {used}"
            page = results.page(self.location.name, study, self.space, winner, verdict)
            (self.location / "report.html").write(page)
            (self.location / "trials.csv").write(results.table(study, self.space))
        found = {} if winner.is_default else winner.trial.params
        recipe = self.plan.recipe.with_settings(self.plan.recipe.read_among(found))
        config = yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        (self.location / "best.yaml").write(config.encode())
        log.info(verdict)

        if not self._shares_a_model:
            log.info("Training these settings once more, on all of the images and sentences.")
        final = self._train(images, recipe, found, cluster, workers)
        if self.review:
            self.review.give_to(final)
        bundle, among = read_bundle(final.model), f"{count(trials, 'trial')} by {objective}"
        chosen = f"the default, after {among}" if winner.is_default else f"the best of {among}"
        write_bundle(replace(bundle, facts=bundle.facts | {"chosen": chosen}), self.location / "model")
        return self.location / "model"

    def _objective(self) -> tuple[str, str]:
        """Its name, and what else a user must know of it."""
        name, used = "pair-free CIDEr", "No pair was used to choose."
        if self.references:
            name, used = "CIDEr against the references", "Pairs were used to choose."
        elif self.review:
            name, used = "cross-validated CIDEr", "Pairs were used to choose: the corrections."
        if self.plan.recipe.build_pairing().retrieves != "embeddings":  # Without word support there is one kind only.
            return name, used
        return name, f"The captions that were judged are those {'with' if self.guess else 'without'} --guess. {used}"

    @property
    def _shares_a_model(self) -> bool:
        """Pair-free trials cannot share the final model, since it has seen the sentences that judge them."""
        real = bool(self.references or self.review)
        return real and all(key.startswith(CAPTION_TIME) for key in self.space)

    def _train(
        self, images: TrainingImages, recipe: Recipe, found: Collection[str], cluster: Cluster, workers: int | None
    ) -> Run:
        """A run that has these weights already only takes the new settings for captioning."""
        run = Run(self.location / "best")
        train(images, self.text, recipe, {*self.settings.chosen, *found}, run, cluster, workers, overwrite=True)
        return run

    def _search(self, study: Study, images: TrainingImages, cluster: Cluster, trials: int, workers: int | None) -> None:
        config, recipe, nodes = self.settings.sweep, self.plan.recipe, nodes_of(cluster, workers)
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
        check_nodes(cluster, [self.plan.store] if self.plan.store else [], [self.location])
        await_room(each, cluster.wait_seconds)

        prepared, judge = self.hold_out(images, cluster, workers)
        judge, shared = replace(judge, guess=self.guess), None
        if self._shares_a_model:
            log.info("The trials share one model, since they differ only in how they caption.")
            shared = read_bundle(self._train(images, recipe, (), cluster, workers).model)
        forget_prepared(self.location / "trials")
        check_new_nodes(cluster)
        if config.from_default and not study.optuna.trials:
            study.optuna.enqueue_trial(default_point(self.space, recipe))
        left = trials - len(study.ended())
        # With no limit, Ray Tune keeps one trial waiting, and for that an autoscaler adds a node.
        grows = team is None and left > at_once and autoscales()
        pace = f"{at_once} at a time{' and more if the cluster grows' * grows}"
        log.info(f"Running {count(left, 'trial')}, {pace}, judged on {count(len(judge.images), 'image')}.")
        trial = Trial(
            self.location / "trials",
            recipe,
            prepared,
            judge,
            team,
            cluster.on_loopback,
            cluster.wait_seconds,
            QUARTERS if config.early_stopping else QUARTERS[-1:],
            shared,
        )
        with progress("Trials", trials) as advance:
            try:
                search(
                    study,
                    trial,
                    self.space,
                    config,
                    left,
                    at_once=None if grows else at_once,
                    resources=resources,
                    advance=advance,
                )
            finally:
                study.save()
        if len(study.ended()) < trials:
            raise RuntimeError(f"Ray Tune ended after {count(len(study.ended()), 'trial')}. Run the command again.")
