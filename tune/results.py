"""A sweep's table of trials and its page of plots."""

import csv
import io
import warnings
from itertools import accumulate
from typing import Any

import optuna
from optuna.trial import TrialState

from uncap.pipelines.pages import render
from uncap.tune.spaces import Space
from uncap.tune.study import Study, outcome
from uncap.tune.winner import Winner

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "stopped early", TrialState.FAIL: "failed"}


def table(study: Study, space: Space) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["trial", "state", "objective", *space])
    for trial in study.ended():
        writer.writerow([trial.number, _STATES[trial.state], trial.value, *map(trial.params.get, space)])
    return text.getvalue().encode()


def importances(study: Study) -> dict[str, float]:
    """From the trials' first scores, which every trial has, stopped early or not."""
    early = optuna.create_study(direction="maximize")
    for trial in study.ended():
        if trial.intermediate_values:
            score = trial.intermediate_values[min(trial.intermediate_values)]
            early.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=score))
    if len({trial.value for trial in early.trials}) < 4:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        return optuna.importance.get_param_importances(early, evaluator=evaluator)


def page(name: str, study: Study, space: Space, winner: Winner, verdict: str) -> bytes:
    trials = study.ended()
    values = [trial.value for trial in trials if trial.value is not None]
    low, span = min(values) - 0.005, max(values) - min(values) + 0.01
    points: list[dict[str, Any]] = [
        {"x": 100 * (place + 0.5) / len(trials), "y": 100 - 100 * (trial.value - low) / span, "trial": trial}
        | {"whole": trial.state == TrialState.COMPLETE}
        for place, trial in enumerate(trials)
        if trial.value is not None
    ]
    whole = [point for point in points if point["whole"]]
    return render(
        "sweep.html",
        name=name,
        verdict=verdict,
        best=winner.trial,
        points=points,
        frontier=list(zip((p["x"] for p in whole), accumulate((p["y"] for p in whole), min), strict=True)),
        levels=[(100 - 25 * step, low + span * step / 4) for step in range(5)],
        importances=importances(study),
        keys=list(space),
        rows=[(trial, outcome(trial)) for trial in trials],
    )
