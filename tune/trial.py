"""One trial: it trains in stretches, and is judged after each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from uncap.cluster.resources import Workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.devices import best_device
from uncap.models.methods import Recipe
from uncap.models.training.examples import Examples
from uncap.models.training.loop import read_checkpoint
from uncap.pipelines.stored.bundles import write_bundle
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.train.jobs import TrainingJob
from uncap.pipelines.train.prepare import Prepared
from uncap.pipelines.train.survey import FEW
from uncap.tune.objective import Judge

QUARTERS = (1, 2, 4)
DETAILS = ("scores", "words", "default")
"""What the study keeps of a trial's last report, to choose the winner by."""

_State = tuple[dict[str, Tensor], list[dict[str, float]]]
_Report = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Trial:
    """workers: those of a trial on Ray Train; None for one that trains in its own process, which starts far sooner."""

    folder: Location
    recipe: Recipe
    prepared: Prepared
    judge: Judge
    workers: Workers | None
    one_machine: bool
    wait: float
    quarters: tuple[int, ...]
    """After how many quarters of its training it is judged."""
    shared: Bundle | None = None
    """The model that all trials start from, where they differ only in how they caption."""

    def __call__(self, number: int, settings: Mapping[str, Any], report: _Report) -> None:
        """`report` does not return if the trial is to stop. A trial that gets to the end leaves its bundle."""
        recipe, run = self.recipe.with_settings(self.recipe.read_among(settings)), Run(self.folder / str(number))
        if self.shared or not recipe.trains:
            bundle = self._adapted(self.shared, recipe) if self.shared else self._assembled(recipe, None, {})
            self._judge(number, bundle, QUARTERS[-1], report)
            return
        job = TrainingJob(run.checkpoints, partial(recipe.begin_training, self.prepared.spec(recipe)), recipe.training)
        try:
            make = partial(self.prepared.examples, recipe)
            examples = job.examples(make) if self.workers or len(self.prepared.images.ids) > FEW else make()
            self._train(number, recipe, job, examples, report)
        finally:
            run.checkpoints.delete()

    def _train(
        self,
        number: int,
        recipe: Recipe,
        job: TrainingJob,
        examples: Examples,
        report: _Report,
    ) -> None:
        total = recipe.training.all_epochs * recipe.training.steps_per_epoch(len(examples.training))
        stops = [-(-total * quarter // 4) for quarter in self.quarters]
        stretches = partial(self._on_trainers, self.workers) if self.workers else self._here
        for quarter, (weights, history) in zip(self.quarters, stretches(job, examples, stops), strict=False):
            facts = {"last_epoch": history[-1] if history else {}} | self.prepared.facts(examples)
            self._judge(number, self._assembled(recipe, weights, facts), quarter, report)

    def _assembled(self, recipe: Recipe, weights: dict[str, Tensor] | None, facts: dict[str, Any]) -> Bundle:
        bundle = self.prepared.assemble(recipe, weights, self.prepared.facts(None) | facts).to(best_device())
        # Which pictures a model with word support declines depends on its calibration.
        return self.prepared.calibrated(bundle) if bundle.lexicon and not self.judge.guess else bundle

    def _adapted(self, shared: Bundle, recipe: Recipe) -> Bundle:
        bundle = replace(shared, recipe=recipe, expansion=self.prepared.expansion(recipe), corrections=None)
        if recipe.reranking.sentences != shared.recipe.reranking.sentences:
            bundle = self.prepared.with_sentences(bundle)
        return bundle.to(best_device())

    def _judge(self, number: int, bundle: Bundle, quarter: int, report: _Report) -> None:
        recipe, bundle = bundle.recipe, replace(bundle, facts=bundle.facts | {"run": f"trial {number}"})
        captions = self.judge.captions(bundle)
        scores, words = self.judge.scores(captions), self.judge.words(captions, recipe.corpus.language)
        if quarter == QUARTERS[-1]:
            write_bundle(bundle, Run(self.folder / str(number)).model)
        details = {"scores": scores, "words": list(words), "default": recipe == self.recipe}
        report({"objective": mean(scores), "quarter": quarter} | details)

    def _here(self, job: TrainingJob, examples: Examples, stops: list[int]) -> Iterator[_State]:
        training = job.begin(examples, best_device())
        for stop in stops:
            for _ in training.steps(stop):
                pass
            yield training.learner.learned(), training.history

    def _on_trainers(
        self, workers: Workers, job: TrainingJob, examples: Examples, stops: list[int]
    ) -> Iterator[_State]:
        """A trainer for each stretch: one that is stopped from outside never gives its CPUs back."""
        from uncap.cluster.trainers import run_on_trainers

        torch.set_num_threads(1)
        for stop in stops:
            run_on_trainers(partial(job, until=stop), self.one_machine, workers, self.wait)
            yield read_checkpoint(job.checkpoint.read())
