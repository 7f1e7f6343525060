"""One trial: it trains in stretches, and is judged after each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import mean
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from uncap.cluster.resources import Workers
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.devices import best_device
from uncap.models.drafting.confidence import Calibration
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

_State = tuple[dict[str, Tensor], list[dict[str, float]]]
_Report = Callable[[dict[str, Any]], None]


class Shared(NamedTuple):
    """What trials take from one trained model, where they differ in no setting of training."""

    weights: dict[str, Tensor]
    facts: dict[str, Any]
    calibration: Calibration | None

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        assert bundle.captioner
        return cls(bundle.captioner.saved().tensors, bundle.facts, bundle.calibration)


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
    shared: Shared | None = None

    def __call__(self, number: int, settings: Mapping[str, Any], report: _Report) -> None:
        """`report` does not return if the trial is to stop. A trial that gets to the end leaves its bundle."""
        recipe, run = self.recipe.with_settings(self.recipe.read_among(settings)), Run(self.folder / str(number))
        if self.shared or not recipe.trains:
            weights, facts, _ = self.shared or (None, {}, None)
            self._judge(number, recipe, weights, facts, QUARTERS[-1], report)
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
            self._judge(number, recipe, weights, facts, quarter, report)

    def _judge(
        self,
        number: int,
        recipe: Recipe,
        weights: dict[str, Tensor] | None,
        facts: dict[str, Any],
        quarter: int,
        report: _Report,
    ) -> None:
        facts = self.prepared.facts(None) | facts | {"run": f"trial {number}"}
        bundle = self.prepared.assemble(recipe, weights, facts).to(best_device())
        if self.shared:
            bundle = replace(bundle, calibration=self.shared.calibration)
        elif bundle.lexicon and not self.judge.guess:  # Which pictures it declines depends on this.
            bundle = self.prepared.calibrated(bundle)
        scores = self.judge.scores(self.judge.captions(bundle))
        if quarter == QUARTERS[-1]:
            write_bundle(bundle, Run(self.folder / str(number)).model)
        report({"objective": mean(scores), "quarter": quarter, "scores": scores, "default": recipe == self.recipe})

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
