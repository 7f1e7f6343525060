"""What a command matches by, and which vision models that takes, where the user has not said."""

import shutil

import pytest

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.vision.detectors.owlvit import OwlVit
from uncap.pipelines.steps.choice import recipe_for_images, roles_to_extract
from uncap.pipelines.steps.corpora import TextFiles
from uncap.pipelines.steps.plan import Plan
from uncap.pipelines.steps.settings import TRAINING_SECTIONS, gather
from world import extracted


def settings(**given):
    named = {key.replace("__", "."): value for key, value in given.items()}
    return gather("fit", (*TRAINING_SECTIONS, "detector", "encoder"), None, named, {})


@pytest.mark.parametrize(
    ("given", "by", "extracted"),
    [
        ({}, "embeddings", ["detector", "encoder"]),
        ({"detector__size": 384}, "both", ["detector", "encoder"]),
        ({"detector__name": "detr"}, "terms", ["detector"]),
        ({"detector__name": "detr", "encoder__weights": "mine"}, "both", ["detector", "encoder"]),
        ({"pairing__concepts": 3}, "terms", ["detector", "encoder"]),
        ({"method": "sre-fine"}, "embeddings", ["detector", "encoder"]),
        ({"method": "sre-fine", "pairing__concepts": 3}, "embeddings", ["detector", "encoder"]),
        ({"method": "sre-fine", "pairing__voters": 0}, "terms", ["detector", "encoder"]),
        ({"method": "sre-fine", "detector__name": "detr"}, "terms", ["detector"]),
        ({"method": "graph-align"}, "terms", ["detector", "encoder"]),
    ],
)
def test_a_caption_free_detector_brings_no_encoder_unasked(given, by, extracted):
    assert recipe_for_images(settings(**given), TextFiles()).matching.by == by
    assert roles_to_extract(settings(**given), for_method=False) == extracted


def test_a_method_extracts_only_what_it_needs():
    assert [roles_to_extract(settings(method=name), True) for name in ("matched", "sre-fine", "object-centric")] == [
        ["encoder"],
        ["detector", "encoder"],
        ["detector"],
    ]


def test_a_store_gains_embeddings_only_while_its_images_can_be_reached(
    tiny, tiny_encoder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(OwlVit, "default_weights", tiny.identity.weights)
    monkeypatch.setattr("uncap.models.vision.encoders.base.Encoder.default_weights", str(tiny_encoder.weights))
    extracted(images := shutil.copytree(tiny.images, tmp_path / "images"), tiny.identity, tmp_path / "store")
    store = Location.of(tmp_path / "store")
    plan = Plan.of(store, settings(), TextFiles(), None)
    assert (plan.recipe.matching.by, plan.missing, len(plan.images)) == ("embeddings", [tiny_encoder.identity], 40)
    shutil.rmtree(images)
    assert Plan.of(store, settings(), TextFiles(), None).recipe.matching.by == "terms" and "moved" in caplog.text
    with pytest.raises(InputError, match=r"uncap extract --images SRC .* --encoder"):
        Plan.of(store, settings(matching__by="embeddings"), TextFiles(), None)
