from types import SimpleNamespace

import optuna
import pytest

from uncap.cluster.storage import Location
from uncap.pipelines.settings import SweepConfig
from uncap.tune.search import sampler_for, scheduler_for
from uncap.tune.study import Study

SPACE = {"rate": optuna.distributions.FloatDistribution(0, 1), "width": optuna.distributions.IntDistribution(1, 99)}


def run_trials(file, sampler, count, interrupted=0):
    with Study.open(Location.of(file)) as study:
        study.retry_interrupted()
        study.optuna.sampler = sampler_for(study, SPACE, SweepConfig(sampler=sampler), seed=0)
        for _ in range(count):
            trial = study.optuna.ask(SPACE)
            study.optuna.tell(trial, trial.params["rate"])
        for _ in range(interrupted):
            study.optuna.ask(SPACE)
        study.save()
        return [trial.params for trial in study.ended()]


@pytest.mark.parametrize(("sampler", "random_draws"), [("random", 9), ("tpe", 6)])
def test_a_resumed_sweep_draws_what_an_unbroken_one_does(tmp_path, sampler, random_draws):
    unbroken = run_trials(tmp_path / "unbroken.db", sampler, 9)
    run_trials(tmp_path / "broken.db", sampler, 2, interrupted=1)
    run_trials(tmp_path / "broken.db", sampler, 2, interrupted=1)
    resumed = run_trials(tmp_path / "broken.db", sampler, 5)
    assert resumed[:random_draws] == unbroken[:random_draws] and len({one["rate"] for one in resumed}) == 9


@pytest.mark.parametrize(
    ("score", "default", "decision"), [(0.1, False, "STOP"), (0.9, False, "CONTINUE"), (0.1, True, "CONTINUE")]
)
def test_a_resumed_sweep_holds_new_trials_but_the_default_against_the_earlier_ones(tmp_path, score, default, decision):
    with Study.open(Location.of(tmp_path / "study.db")) as study:
        study.optuna.add_trial(optuna.trial.create_trial(value=0.7, intermediate_values={1: 0.5, 2: 0.6, 4: 0.7}))
        scheduler, new = scheduler_for(study), SimpleNamespace(trial_id="new")
    scheduler.on_trial_add(None, new)
    assert scheduler.on_trial_result(None, new, {"quarter": 1, "objective": score, "default": default}) == decision
