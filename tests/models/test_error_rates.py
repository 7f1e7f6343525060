"""The bound of a check holds, wherever a person stops and whichever group they choose."""

import numpy as np
import pytest
from scipy.stats import beta, hypergeom

from uncap.models.metrics import error_rates
from uncap.models.metrics.error_rates import Group, groups, next_step, passing


def answered(size, drawn, wrong):
    return [False] * (drawn - wrong) + [True] * wrong + [None] * (size - drawn)


@pytest.mark.parametrize("wrong", [0, 3, 40])
def test_after_the_planned_draws_it_is_the_textbook_s_exact_interval(wrong):
    group = Group.of(1, 0, answered(5000, 100, wrong))
    total = group.most_wrong + wrong
    assert hypergeom.cdf(wrong, 5000, total, 100) > 0.025 >= hypergeom.cdf(wrong, 5000, total + 1, 100)
    assert group.highest_error == pytest.approx(beta.ppf(0.975, wrong + 1, 100 - wrong), abs=2e-3)


@pytest.mark.parametrize("total", [1, 12, 30, 70])
def test_the_chance_that_any_stop_gives_too_low_a_bound_is_within_a_group_s_risk(total):
    """Summed over every order of 120 captions, of which `total` are wrong."""
    size, alive, failed = 120, {0: 1.0}, 0.0
    for drawn in range(size):
        after = dict.fromkeys(range(drawn + 2), 0.0)
        for wrong, chance in alive.items():
            after[wrong + 1] += chance * (total - wrong) / (size - drawn)
            after[wrong] += chance * (size - drawn - total + wrong) / (size - drawn)
        bounds = {k: Group.of(0.5, 0, answered(size, drawn + 1, k)).most_wrong + k for k in after if after[k] > 0}
        alive = {wrong: after[wrong] for wrong in bounds if bounds[wrong] >= total}
        failed += sum(after[wrong] for wrong in bounds if wrong not in alive)
    assert failed <= error_rates.GROUP_RISK and (failed > 0 or total == 1)


def test_answers_after_a_gap_prove_nothing_but_are_no_longer_unread():
    plain = Group.of(1, 0, answered(1000, 30, 0))
    picked = Group.of(1, 0, [False] * 30 + [None] + [False] * 200 + [None] * 769)
    assert (picked.drawn, picked.unread, picked.most_wrong) == (30, 770, plain.most_wrong)
    assert Group.of(1, 0, [None] * 50).highest_error == 1


def test_a_lucky_start_does_not_outlast_later_draws_that_speak_against_it():
    assert Group.of(1, 0, [False] * 100 + [True] * 60 + [None] * 4840).highest_error > 0.375


def test_the_advice_leads_to_the_confident_captions_that_are_right():
    confidences = np.random.default_rng(0).random(4000).tolist()
    is_wrong = [confidence < 0.45 and number % 3 > 0 for number, confidence in enumerate(confidences)]
    answers = is_wrong[:60] + [None] * 3940
    assert passing(groups(confidences, answers), 0.1) is None
    group, more = next_step(groups(confidences, answers), 0.1)
    assert group.share == 0.5 and more <= 40
    for number in [n for n in range(60, 4000) if confidences[n] >= group.min_confidence][:more]:
        answers[number] = is_wrong[number]
    assert passing(groups(confidences, answers), 0.1).share == 0.5
    assert next_step(groups(confidences, [True, False] * 200 + [None] * 3600), 0.1) is None
