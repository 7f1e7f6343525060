import math
import random

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider as Toolkit

from uncap.models.core.ragged import Ragged
from uncap.models.metrics import wmd
from uncap.models.metrics.chair import Chair
from uncap.models.metrics.cider import Cider
from uncap.models.metrics.graphs import graph_scores
from uncap.models.metrics.intervals import interval


@pytest.mark.parametrize("references", [1, 3])
@pytest.mark.parametrize("words", [range(4, 9), range(70_000, 70_020)])
def test_the_fast_cider_is_the_toolkits(references, words):
    chance = random.Random(0)
    ours, theirs = ([chance.choices(words, k=chance.randint(1, 14)) for _ in range(n)] for n in (40, 40 * references))
    text = [" ".join(map(str, sentence)) for sentence in ours + theirs]
    truth = {n: text[40 + n * references :][:references] for n in range(40)}
    _, expected = Toolkit().compute_score(truth, {n: [text[n]] for n in range(40)})
    documents = Ragged.of(theirs).padded()[0].view(40, references, -1)
    scores = Cider.of(documents)(Ragged.of(ours).padded()[0][:, None], documents).mean(dim=1)
    assert expected.max() > 0.1
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-6)


def test_chair_counts_objects_that_neither_boxes_nor_references_show():
    chair = Chair({"dog": ["puppy"], "hot dog": [], "person": ["man", "passenger"], "train": [], "cat": []})
    captions = {"1": "Two puppies and a cat.", "2": "A man eats a hot dog on a passenger train."}
    scores = chair.score(captions, {"1": ["a pet"], "2": ["a hot dog"]}, {"1": {"dog"}, "2": {"person", "train"}})
    assert scores == {"CHAIRs": 1 / 2, "CHAIRi": 1 / 5}


def test_the_graph_score_by_hand():
    scores = graph_scores({"1": "A red dog on a bench."}, {"1": ["Two black dogs on a bench.", "A small dog."]})
    # Ours: dog, bench, dog-red, dog-on-bench. Theirs: dog, bench, dog-2, dog-black, dog-small, dog-on-bench.
    zero = dict.fromkeys(["Graph_attribute", "Graph_colour", "Graph_colour_right", "Graph_count", "Graph_size"], 0)
    assert scores == zero | {"Graph": 2 * 3 / 10, "Graph_object": 1, "Graph_relation": 1}


def test_the_word_movers_distance_by_hand_and_by_either_solver(monkeypatch):
    assert wmd.distance(np.array([[0.0], [4.0]]), np.array([[1.0]])) == pytest.approx(2)
    ours, theirs = np.random.default_rng(0).normal(size=(2, 7, 3))
    assigned = wmd.distance(ours[:4], theirs)
    monkeypatch.setattr(wmd, "_MOST_PARTS", 0)
    assert wmd.distance(ours[:4], theirs) == pytest.approx(assigned)


def test_the_interval_of_a_large_sample_is_the_textbook_one():
    values = np.random.default_rng(0).normal(size=2000)
    reach = 1.96 * values.std() / math.sqrt(2000)
    assert interval(values) == pytest.approx((values.mean() - reach, values.mean() + reach), abs=0.005)
