"""What a command matches by, and which vision models that takes, where the user has not said."""

import shutil

import pytest

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.detected.detectors.owlvit import OwlVit
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.settings import TRAINING_SECTIONS, gather
from uncap.pipelines.train.choice import recipe_for_images, roles_to_extract
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.plan import Plan
from world import extracted, make_pictures, picture


def settings(**given):
    named = {key.replace("__", "."): value for key, value in given.items()}
    return gather("fit", (*TRAINING_SECTIONS, "detector", "encoder"), None, named, {})


@pytest.mark.parametrize(
    ("given", "by", "extracted"),
    [
        ({}, "embeddings", ["encoder"]),
        ({"pairing__candidates": 3, "pairing__hub_sentences": 50}, "embeddings", ["encoder"]),
        ({"matching__by": "terms", "pairing__concepts": 3}, "terms", ["detector"]),
        ({"detector__name": "detr", "pairing__concepts": 3}, "terms", ["detector"]),
        ({"method": "sre-fine"}, "embeddings", ["detector", "encoder"]),
        ({"method": "sre-fine", "pairing__concepts": 3, "detector__size": 384}, "embeddings", ["detector", "encoder"]),
        ({"method": "sre-fine", "pairing__voters": 0}, "terms", ["detector"]),
        ({"method": "sre-fine", "detector__name": "detr"}, "terms", ["detector"]),
        ({"method": "graph-align", "reranking__expansion": 0}, "terms", ["detector"]),
    ],
)
def test_only_the_method_the_matching_and_a_caption_free_detector_choose_what_is_run(given, by, extracted):
    assert recipe_for_images(settings(**given)).matching.by == by
    assert roles_to_extract(settings(**given), for_method=False) == extracted


@pytest.mark.parametrize("given", [{"detector__name": "owlvit"}, {"detector__size": 384}])
def test_extraction_runs_a_detector_beside_the_encoder_if_one_is_named(given):
    assert roles_to_extract(settings(**given), for_method=False) == ["detector", "encoder"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pairing__concepts": 12}, r"does not read the setting pairing\.concepts.*matching\.by=terms.*sre-fine"),
        ({"pairing__searched": 8192}, r"does: matching\.by=terms\.$"),
        ({"pairing__max_terms": 10}, r"does: matching\.by=terms, --method"),
        ({"pairing__voters": 10}, r"does: --method sre-fine, --method sre-coarse\.$"),
        ({"extractor__epochs": 10}, r"extractor\.epochs.*matching\.by=terms"),
        ({"matching__term_weight": 0.2}, r"does not read the setting matching\.term_weight(?!.*both)"),
        ({"matching__by": "terms", "pairing__sharpness": 1}, r"does: matching\.by=embeddings"),
        ({"detector__name": "detr", "matching__images": 9}, r"does: matching\.by=embeddings"),
        ({"matching__by": "terms", "reranking__expansion": 0.2}, r"does: matching\.by=embeddings"),
        ({"method": "retrieval", "training__epochs": 5}, r"retrieval.*training\.epochs.*does: --method matched"),
        ({"method": "object-centric", "pairing__searched": 9}, r"does: --method matched matching\.by=terms"),
        ({"method": "object-centric", "encoder__weights": "mine"}, "Leave out --encoder"),
        ({"detector__size": 384}, r"runs no detector.*detector\.size.*matching\.by=terms"),
        ({"detector__name": "detr", "encoder__weights": "mine"}, "runs no detector. Leave out --detector"),
    ],
)
def test_a_setting_that_the_method_does_not_read_names_a_method_that_does(given, message):
    with pytest.raises(InputError, match=message):
        recipe_for_images(settings(**given))


def test_terms_and_labels_do_not_change_the_method(world):
    files = TextFiles(Location.of(world.sentences), labels=Location.of(world.pairs))
    with pytest.raises(InputError, match="--labels are for a detector"):
        read_corpus(files, recipe_for_images(settings()), Limits())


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
    monkeypatch.setattr("uncap.models.encoders.base.Encoder.default_weights", str(tiny_encoder.weights))
    extracted(images := shutil.copytree(tiny.images, tmp_path / "images"), tiny.identity, tmp_path / "store")
    store = Location.of(tmp_path / "store")
    plan = Plan.of(store, settings(), TextFiles(), None)
    assert (plan.recipe.matching.by, plan.missing, len(plan.images)) == ("embeddings", [tiny_encoder.identity], 40)
    shutil.rmtree(images)
    assert Plan.of(store, settings(), TextFiles(), None).recipe.matching.by == "terms" and "moved" in caplog.text
    with pytest.raises(InputError, match=r"uncap extract --images SRC .* --encoder"):
        Plan.of(store, settings(matching__by="embeddings"), TextFiles(), None)


@pytest.mark.parametrize("change", ["new", "changed"])
def test_regions_that_an_extraction_of_embeddings_left_behind_are_caught_up(change, tiny, tiny_encoder, tmp_path):
    images, store = make_pictures(tmp_path / "images", 3), tmp_path / "store"
    extracted(images, tiny.identity, store)
    picture(9).save(images / ("009.png" if change == "new" else "000.png"))
    extracted(images, tiny_encoder.identity, store)
    plan = Plan.of(Location.of(store), settings(method="object-centric"), TextFiles(), None)
    assert plan.missing == [tiny.identity] and len(plan.ids) == len(plan.images) == len(list(images.iterdir()))
