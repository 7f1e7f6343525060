"""Ray Tune with Optuna and ASHA. Import this only once a cluster is connected.

The Optuna study is the sweep's one record: a sweep resumes by asking it what is left to do, and needs none of
Ray Tune's own pickled state.
"""

import contextlib
import io
import logging
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import optuna
from optuna.trial import TrialState
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from uncap.cluster.connection import environment
from uncap.cluster.gpus import claim_gpus
from uncap.cluster.private_ray import optuna_trial
from uncap.pipelines.settings import SweepConfig
from uncap.tune.spaces import Space
from uncap.tune.study import Study, outcome
from uncap.tune.trial import DETAILS, QUARTERS, Trial

log = logging.getLogger(__name__)

# Ctrl-C is ours to handle; and Ray would otherwise write its own logs of each trial.
_TUNE = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}


class _Search(OptunaSearch):
    """Numbers trials as the study does, and records why one ended, which OptunaSearch does not."""

    def __init__(
        self, space: Space, sampler: optuna.samplers.BaseSampler, study: Study, advance: Callable[[int], None]
    ) -> None:
        super().__init__(space, "objective", "max", sampler=sampler, study_name=study.NAME, storage=study.storage)
        self._study, self._advance = study, advance

    def suggest(self, trial_id: str) -> dict[str, Any]:
        return {"settings": super().suggest(trial_id), "number": optuna_trial(self, trial_id).number}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial, result = optuna_trial(self, trial_id), result or {}
        if result.get("quarter") not in (None, *self._study.optuna.trials[trial.number].intermediate_values):
            self.on_trial_result(trial_id, result)  # The score that ends a trial comes only here.
        if error or "failure" in result:
            trial.set_user_attr("failure", result.get("failure", "its worker was lost"))
            self._study.optuna.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
        elif result.get("quarter") == QUARTERS[-1]:
            for name in DETAILS:
                trial.set_user_attr(name, result[name])
            self._study.optuna.tell(trial, result["objective"], skip_if_finished=True)
        else:
            self._study.optuna.tell(trial, state=TrialState.PRUNED, skip_if_finished=True)
        self._study.save()
        log.info(f"Trial {trial.number}: {outcome(self._study.optuna.trials[trial.number])}.")
        self._advance(len(self._study.ended()))

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "failure" not in result:
            optuna_trial(self, trial_id).report(result["objective"], result["quarter"])

    def save(self, checkpoint_path: str) -> None:
        """The study has everything."""

    def __getstate__(self) -> dict[str, Any]:
        """Ray Tune also pickles its searcher, for a restore that is never asked for. A progress bar would fail that."""
        return {}


class _Scheduler(ASHAScheduler):
    """The default settings always run to the end, since the winner must beat them."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if result.get("default") and result["quarter"] < QUARTERS[-1] else decision


def _trainable(config: dict[str, Any], trial: Trial) -> None:
    try:
        claim_gpus()
        trial(config["number"], config["settings"], tune.report)
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        tune.report({"objective": float("nan"), "quarter": QUARTERS[-1], "failure": cause, "done": True})


def sampler_for(study: Study, space: Space, config: SweepConfig, seed: int) -> optuna.samplers.BaseSampler:
    """It goes on from the random draws that the study has had."""
    samplers, seed = optuna.samplers, seed % 2**32
    sampler = (
        samplers.TPESampler(n_startup_trials=6, seed=seed) if config.sampler == "tpe" else samplers.RandomSampler(seed)
    )
    for drawn in study.drawn():
        for name, distribution in space.items():
            sampler.sample_independent(study.optuna, drawn, name, distribution)
    return sampler


def scheduler_for(study: Study) -> ASHAScheduler:
    """New trials must stand up to those that ended before the sweep was resumed."""
    asha: Any = _Scheduler("quarter", "objective", "max", max_t=QUARTERS[-1], grace_period=1, reduction_factor=2)
    for ended in study.ended():
        earlier = SimpleNamespace(trial_id=f"earlier-{ended.number}")
        asha.on_trial_add(None, earlier)
        for quarter, score in sorted(ended.intermediate_values.items()):
            asha.on_trial_result(None, earlier, {"quarter": quarter, "objective": score})
    return cast(ASHAScheduler, asha)


def search(
    study: Study,
    trial: Trial,
    space: Space,
    config: SweepConfig,
    count: int,
    *,
    at_once: int | None,
    resources: dict[str, float],
    advance: Callable[[int], None],
) -> None:
    """Adds `count` trials to the study."""
    with (
        tempfile.TemporaryDirectory(prefix="uncap-tune-") as folder,
        environment(_TUNE),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        tune.Tuner(
            tune.with_resources(tune.with_parameters(_trainable, trial=trial), tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=_Search(space, sampler_for(study, space, config, trial.recipe.seed), study, advance),
                scheduler=scheduler_for(study) if config.early_stopping else None,
                num_samples=count,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda started: started.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
