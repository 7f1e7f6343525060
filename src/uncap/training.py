"""`uncap train` and `uncap fit`. Each checks all of its input before any long work."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from uncap.arguments import at, maybe
from uncap.cluster.claims import claimed
from uncap.cluster.preflight import check_nodes
from uncap.cluster.resources import nodes_of
from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.options import FitOptions, Images, TrainOptions
from uncap.pipelines.extract.in_memory_images import given_images
from uncap.pipelines.extract.stage import extract
from uncap.pipelines.formats.features import read_labels
from uncap.pipelines.outputs.places import check_corrections, check_run, check_store, protect
from uncap.pipelines.review.publish import set_aside_stranded
from uncap.pipelines.review.stage import correct, corrections_in
from uncap.pipelines.settings import Settings
from uncap.pipelines.stored.migrations import stored_recipe
from uncap.pipelines.stored.parts import held_parts, place_for
from uncap.pipelines.stored.runs import MANIFEST, Run
from uncap.pipelines.train.choice import models_for, recipe_for, recipe_for_images, roles_of
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.estimate import estimate, unseen
from uncap.pipelines.train.plan import Plan
from uncap.pipelines.train.prepare import TrainingImages
from uncap.pipelines.train.stage import check_ids, plan_workers, train, training_images

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """inputs: the files that it reads, but for the images and the store."""

    run: Run
    chosen: Settings
    files: TextFiles
    options: TrainOptions
    inputs: list[Location]

    def carry_out(self, learn: Callable[[], None], store: Location | None) -> str:
        """A finished run takes in corrections without learning again, even if its store has grown since."""
        run, chosen, files = self.run, self.chosen, self.files
        file, named = maybe(self.options["corrections"]), self.options["withdraw"] or ()
        withdraw = [os.fspath(one) for one in ([named] if isinstance(named, str | os.PathLike) else named)]
        set_aside_stranded(run)
        if file is None and not withdraw:
            learn()
            return run.model.uri
        corrections, older = corrections_in(file, chosen.limits) if file else [], run.config()
        protect([file], [run.model])
        if not files.sources:
            if not older or not (run.model / MANIFEST).exists():
                raise InputError(
                    f"{run.location} has no finished model to correct. Name the run that wrote the captions."
                )
        elif older and run.finished() and not self.options["overwrite"]:
            recipe = recipe_for(chosen, stored_recipe(older["settings"]).matching.by, older)
            run.check(recipe, read_corpus(files, recipe, chosen.limits).inputs(), False, store)
        else:
            learn()
        with claimed(run.location):
            check_corrections(run)
            correct(run, file, corrections, withdraw, store, {"encoder": chosen.encoder.weights}, chosen.limits)
        return run.model.uri

    def train(self, store: Location | None) -> None:
        run, chosen, options, overwrite = self.run, self.chosen, self.options, self.options["overwrite"]
        plan = Plan.of(store, chosen, self.files, run.config(), overwrite)
        text = read_corpus(self.files, plan.recipe, chosen.limits)
        check_ids(text, plan.ids)
        run.check(plan.recipe, text.inputs(), overwrite, plan.store)
        check_run(run, plan.recipe, overwrite, [*filter(None, [store]), *self.inputs])
        with claimed(run.location), chosen.cluster.at(options["address"]) as cluster:
            images = training_images(plan, cluster, chosen.limits, options["precision"])
            train(images, text, plan.recipe, chosen.chosen, run, cluster, options["workers"], overwrite)

    def fit(self, images: Images, store: Location, options: FitOptions) -> None:
        run, chosen, limits = self.run, self.chosen, self.chosen.limits
        workers, overwrite = options["workers"], options["overwrite"]
        if store == run.location:
            raise InputError(f"--store and --out are both {store}. Leave out --store to keep the regions in the run.")
        recipe = recipe_for_images(chosen, older=run.config(), overwrite=overwrite)
        if isinstance(images, str | os.PathLike):
            images = at(images).address
        else:
            run.check(recipe, {}, overwrite, store)  # Before any image is written into it.
        listing = given_images(images, run.given_images, limits)
        if not listing.images:
            raise InputError("the list of images is empty. Give some, or use train to learn from sentences alone.")
        text = read_corpus(self.files.or_described(listing), recipe, limits)
        check_ids(text, [image.id for image in listing.images])
        run.check(recipe, text.inputs(), overwrite, store)
        models = models_for(roles_of(recipe), chosen, read_labels(maybe(options["classes"]), limits), held_parts(store))
        for model in models:
            place_for(store, model)
        check_store(store, self.inputs + listing.files)
        check_run(run, recipe, overwrite, [store, *self.inputs, *listing.files])
        with claimed(run.location), chosen.cluster.at(options["address"]) as cluster:
            if workers is not None:
                plan_workers(cluster, workers)
            check_nodes(cluster, writes=[run.location])
            precision, sample, prune = options["precision"], options["sample"], options["prune"]
            if run.config() is None or overwrite:
                waiting = unseen(listing.images[:sample], models, store)
                log.info(estimate(waiting, recipe, text.corpus, nodes_of(cluster), precision))
            parts = extract(
                listing, store, models, cluster, limits=limits, precision=precision, sample=sample, prune=prune
            )
            seen = replace(TrainingImages.of(parts), precision=precision)
            train(seen, text, recipe, chosen.chosen, run, cluster, workers, overwrite)
