"""What a user is told of long work, and how a very long corpus is kept short."""

import logging
import re

import pytest
import torch

from uncap.cluster.resources import Node
from uncap.cluster.storage import Location
from uncap.models.methods import make_recipe
from uncap.models.text.corpus import Corpus
from uncap.models.vision_models import kind_of
from uncap.pipelines import progress
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import list_images
from uncap.pipelines.train import estimate
from uncap.pipelines.train.corpora import GivenText, TextFiles, read_corpus
from world import make_pictures


def test_a_stage_tells_its_rate_and_the_time_left(monkeypatch, caplog):
    clock = iter([100, 100.01, 150])
    with monkeypatch.context() as patched, caplog.at_level(logging.INFO, "uncap"):
        patched.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
        with progress.progress("Embedding", 4000) as advance:
            advance(1000)
            advance(1500)  # A second worker ends in the same moment, which says nothing of the rate.
            advance(2000)
    assert caplog.messages == ["Embedding: 2,000 of 4,000, 20 a second, 0:01:40 left."]


def test_an_encoders_operations_follow_from_its_weights(tiny_encoder):
    layer = 4 * (32 * 32 + 32) + (2 * 32 * 64 + 64 + 32) + 4 * 32
    identity = tiny_encoder.identity
    assert kind_of(identity).operations(identity) == (2 * 16 * 2 * layer, 2 * 64 * 2 * layer)


def test_the_estimate_follows_the_images_that_are_left_and_the_cores(tiny, tmp_path, monkeypatch):
    images = list_images(Location.of(make_pictures(tmp_path, len(tiny.store) + 3)), Limits()).images
    assert estimate.unseen(images, [tiny.identity], tiny.store.location) == {tiny.identity: 3}

    monkeypatch.setattr(estimate, "_speed", lambda _: 1e9)
    recipe = make_recipe({"method": "retrieval"})
    corpus = Corpus(["A dog runs."], recipe.corpus)
    said = (estimate.estimate({tiny.identity: 2000}, recipe, corpus, [Node(2, 0, 0)] * n) for n in (1, 4))
    alone, on_four = (int(re.fullmatch(r"This should take about (\d+) minutes\.", line)[1]) for line in said)
    assert alone / on_four == pytest.approx(4, rel=0.1)

    monkeypatch.setattr(kind_of(tiny.identity), "operations", lambda _: (0, 4.2e9))  # Ten sentences a minute.
    long = Corpus([f"A dog runs {n} miles." for n in range(2000)], recipe.corpus)
    few = recipe.with_settings({"matching.embedded": 100})
    assert "about 11 minutes, or up to 81 minutes" in estimate.estimate({tiny.identity: 0}, few, long, [Node(1, 0, 0)])


def test_the_estimate_goes_by_the_speed_of_the_precision_that_is_asked_for(tiny_encoder, monkeypatch):
    threads, identity, cpu = torch.get_num_threads(), tiny_encoder.identity, torch.device("cpu")
    assert all(estimate._speed(dtype) > 0 for dtype in (torch.float32, kind_of(identity).dtype_for("auto", cpu)))
    assert torch.get_num_threads() == threads

    monkeypatch.setattr(estimate, "_speed", {torch.float32: 1e8, torch.bfloat16: 2e8}.get)
    monkeypatch.setattr(kind_of(identity), "operations", lambda _: (4.2e9, 0))  # An image a minute, in fp32.
    recipe = make_recipe({"method": "retrieval"})
    work = {identity: 100}, recipe, Corpus(["A dog runs."], recipe.corpus), [Node(1, 0, 0)]
    assert "about 101 minutes" in estimate.estimate(*work, "fp32")
    assert "about 51 minutes" in estimate.estimate(*work, "bf16")


def kept(texts, most):
    return read_corpus(TextFiles(GivenText(texts)), make_recipe({"corpus.max_texts": most}), Limits()).corpus


def test_a_long_corpus_is_sampled_alike_in_any_order_and_mostly_so_once_it_has_grown():
    texts = [f"A shoe of size {number}." for number in range(1100)]
    first = kept(texts[:1000], 300)
    assert len(first) == 300 and first.skipped["outside the sample (corpus.max_texts)"] == 700
    assert first.sentences == kept(texts[999::-1], 300).sentences
    assert len(set(first.sentences) & set(kept(texts, 300).sentences)) > 250


def test_copies_take_no_room_in_the_sample():
    texts = [f"A shoe of size {number}." for number in range(50)]
    assert set(kept(texts * 20, 50).sentences) == set(texts)
