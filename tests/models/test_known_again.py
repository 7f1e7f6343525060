"""A corrected picture is known again after its metadata changed, though another precision or release embedded it."""

import torch
from torch.nn import functional

from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.matching.base import ImageFeatures
from uncap.models.wording.request import ImageFacts

AXES = torch.eye(4)
CORRECTIONS = Corrections([Reviewed("shirts/red.jpg", "old bytes", "Our red shirt")], AXES[:1], torch.zeros(4))


def final(cosine, name):
    embedding = functional.normalize(cosine * AXES[:1] + (1 - cosine**2) ** 0.5 * AXES[1:2])
    return CORRECTIONS.final(ImageFeatures({"encoder": embedding}, None), [ImageFacts((), "new bytes", name)], 0)[0]


def test_under_its_own_path_a_picture_may_differ_as_much_as_precisions_do():
    assert [final(0.97, name) for name in ("shirts/red.jpg", "red.jpg", r"D:\shirts\red.jpg")] == ["Our red shirt"] * 3
    assert final(0.93, "shirts/red.jpg") is None


def test_under_another_path_it_must_be_the_very_same():
    assert [final(0.98, name) for name in ("hats/red.jpg", "shirts/dark-red.jpg", "")] == [None] * 3
    assert final(1, "hats/red.jpg") == "Our red shirt"
