import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from uncap.tune.winner import beyond_chance, winner_of

RANDOM = np.random.default_rng(0)
USUAL, NOISE = 1 + RANDOM.random(200), RANDOM.normal(size=200)
NOISE -= NOISE.mean()


def trials_with(*scores, default=0, kept=True, words=None):
    study = optuna.create_study(direction="maximize")
    for number, each in enumerate(scores):
        details = {"scores": each.tolist(), "words": words[number] if words else [3, 1], "default": number == default}
        study.add_trial(optuna.create_trial(value=each.mean(), user_attrs=details if kept else {}))
    return study.trials


def test_of_many_trials_that_are_no_better_one_passes_in_a_tenth_of_sweeps():
    random = np.random.default_rng(1)
    scores = random.exponential(size=(200, 16, 60))
    leads = scores[:, 1:] - scores[:, :1]
    assert 0.04 < np.mean([beyond_chance(sweep).any() for sweep in leads]) < 0.16
    assert np.mean([sweep.mean(axis=1).max() > 0 for sweep in leads]) > 0.85


@pytest.mark.parametrize(
    ("rivals", "margin", "number", "said"),
    [
        ([], 0, 0, "No trial did better"),
        ([USUAL, USUAL - 0.1], 0, 0, "No trial did better"),
        ([USUAL + NOISE + 0.03], 0, 0, "too small a lead"),
        ([USUAL + NOISE + 0.03, USUAL + NOISE + 0.4], 0.05, 2, "clearly beats"),
        ([USUAL + NOISE + 0.04, USUAL + 0.03], 0, 2, "clearly beats"),
        ([USUAL + 0.03], 0.05, 0, "too small a lead"),
    ],
)
def test_the_default_is_kept_unless_a_trial_clearly_beats_it(rivals, margin, number, said):
    winner = winner_of(trials_with(USUAL, *rivals), "score", margin)
    assert (winner.trial.number, winner.is_default) == (number, number == 0) and said in winner.reason


def test_a_lead_that_is_bought_with_wrong_words_does_not_count():
    trials = trials_with(USUAL, USUAL + 0.4, USUAL + 0.2, words=[[3, 1], [3.5, 2], [3.5, 1.3]])
    assert winner_of(trials, "score", 0).trial.number == 2
    kept = winner_of(trials[:2], "score", 0)
    assert kept.is_default and "but 3.50 right and 2.00 wrong words a caption, against 3.00 and 1.00" in kept.reason


@pytest.mark.parametrize("how", [{"default": None}, {"kept": False}])
def test_with_nothing_to_compare_with_the_best_wins(how):
    winner = winner_of(trials_with(USUAL, USUAL + NOISE + 0.01, **how), "score", 0.05)
    assert (winner.trial.number, winner.is_default) == (1, False)


def test_a_trial_that_was_stopped_cannot_win():
    assert winner_of([optuna.create_trial(state=TrialState.PRUNED, value=9)], "score", 0) is None
