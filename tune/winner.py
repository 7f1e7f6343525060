"""Which trial's settings a sweep ends with: the default's, unless a trial beats them by more than chance would."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna.trial import FrozenTrial, TrialState

_CHANCE, _FLIPS = 0.1, 4000
_MORE_WRONG = 0.1
"""How far the share of wrong words may rise. CIDEr alone would reward a caption for guessing. Against a single
reference, a true word that the person did not choose counts as wrong too, so some rise is no fault.
"""
STAND_IN_MARGIN = 0.05
"""The share by which a trial must also lead where no real caption judged it. A smaller lead tells nothing there."""


class Winner(NamedTuple):
    """reason: what to tell the user, in whole sentences. is_default: whether the default settings were kept."""

    trial: FrozenTrial
    reason: str
    is_default: bool = False


def beyond_chance(leads: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows of these (trials, images) differences have a mean above 0, with a 10% chance of any false claim.

    The best of many equal trials always leads a little. So each one's t statistic is held against the largest of all,
    with the images' signs flipped at random (Westfall and Young).
    """
    scaled = leads / np.linalg.norm(leads, axis=1, keepdims=True).clip(min=1e-12)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (leads.shape[1], _FLIPS))
    return np.asarray(scaled.sum(axis=1) > np.quantile((scaled @ signs).max(axis=0), 1 - _CHANCE) + 1e-9)


def _wrong_share(trial: FrozenTrial) -> float:
    right, wrong = trial.user_attrs["words"]
    return float(wrong / (right + wrong)) if wrong else 0.0


def _words(trial: FrozenTrial, default: FrozenTrial) -> str:
    (right, wrong), usual = trial.user_attrs["words"], default.user_attrs["words"]
    return f"{right:.2f} right and {wrong:.2f} wrong words a caption, against {usual[0]:.2f} and {usual[1]:.2f}"


def winner_of(trials: Sequence[FrozenTrial], objective: str, margin: float) -> Winner | None:
    """None if no trial got to its end. The best wins if the default is not among them, as where a space leaves it out,
    or if they did not keep each image's score, as in an older sweep.
    """
    whole = sorted((t for t in trials if t.state == TrialState.COMPLETE), key=lambda trial: -(trial.value or 0))
    if not whole:
        return None
    default = next((trial for trial in whole if trial.user_attrs.get("default")), None)
    if default is None or not all("scores" in trial.user_attrs for trial in whole):
        best = whole[0]
        return Winner(best, f"Trial {best.number} is the best, with a {objective} of {best.value:.4f}.")
    usual, rivals = default.value or 0, [t for t in whole if t is not default]
    kept = f"The default settings are kept, with a {objective} of {usual:.4f}."
    if not rivals or (rivals[0].value or 0) <= usual:
        return Winner(default, f"{kept} No trial did better.", True)
    leads = np.array([trial.user_attrs["scores"] for trial in rivals]) - np.array(default.user_attrs["scores"])
    significant = zip(rivals, beyond_chance(leads), strict=True)
    clear = [trial for trial, passes in significant if passes and (trial.value or 0) > (1 + margin) * usual]
    for trial in clear:
        if not any(default.user_attrs["words"]) or _wrong_share(trial) <= _wrong_share(default) + _MORE_WRONG:
            lead = f"a {objective} of {trial.value:.4f} against {usual:.4f}. It has {_words(trial, default)}"
            return Winner(trial, f"Trial {trial.number} clearly beats the default settings, with {lead}.")
    best = (clear or rivals)[0]
    flaw = f"but {_words(best, default)}" if clear else "which is too small a lead to trust"
    return Winner(default, f"{kept} Trial {best.number} has {best.value:.4f}, {flaw}.", True)
