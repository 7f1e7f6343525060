"""Choosing the pictures to review."""

import pytest
import torch
from torch.nn import functional

from uncap.models.drafting import typical
from uncap.models.drafting.typical import chosen_for_review

WIDTH = 64


def field(*sizes, seed=0):
    """Groups of like pictures, which all share one direction, as an encoder's do. Also gives each one's group."""
    generator = torch.Generator().manual_seed(seed)
    groups = torch.repeat_interleave(torch.tensor(sizes))
    noise = 0.04 * torch.randn(len(groups), WIDTH, generator=generator)
    return functional.normalize(torch.eye(WIDTH)[groups] + 2 * torch.eye(WIDTH)[-1] + noise), groups


def test_each_group_gets_one_before_any_gets_two_and_odd_pictures_wait():
    embeddings, groups = field(1, 1, 1, 20, 40, 30, 10)
    assert groups[chosen_for_review(embeddings, 4)].tolist() == [4, 5, 3, 6]


def test_it_is_the_plain_greedy_choice():
    embeddings, _ = field(15, 25, 8, 3)
    keys = functional.normalize(embeddings - 0.99 * embeddings.mean(dim=0))
    likeness, chosen = (keys @ keys.T).clamp(min=0), chosen_for_review(embeddings, 12)
    for step in range(12):
        covers = [float(likeness[[*chosen[:step], n]].amax(dim=0).sum()) for n in range(len(keys))]
        assert covers[chosen[step]] == pytest.approx(max(covers))


def test_a_second_sitting_goes_on_where_the_first_ended():
    embeddings, _ = field(30, 30, 30, 30)
    first = chosen_for_review(embeddings, 3)
    assert first + chosen_for_review(embeddings, 5, embeddings[first]) == chosen_for_review(embeddings, 8)


def test_a_group_that_was_reviewed_in_another_collection_waits():
    (embeddings, groups), (others, _) = field(50, 20, 10), field(3, seed=1)
    assert groups[chosen_for_review(embeddings, 2, others)].tolist() == [1, 2]


def test_the_order_of_the_images_makes_no_difference():
    embeddings, _ = field(30, 20, 10)
    assert [59 - n for n in chosen_for_review(embeddings.flip(0), 9)] == chosen_for_review(embeddings, 9)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_many_copies_make_no_picture_typical(noise):
    embeddings, groups = field(20, 15, 12, 10, 1)
    copies = embeddings[-1] + noise * torch.randn(30, WIDTH, generator=torch.Generator().manual_seed(0))
    chosen = chosen_for_review(torch.cat([embeddings, copies]), 100)
    assert len(chosen) == len(embeddings)
    assert max(chosen[:4]) < len(groups) - 1


def test_blank_and_reviewed_pictures_are_never_chosen():
    embeddings, _ = field(3, 3)
    embeddings[1] = 0
    assert sorted(chosen_for_review(embeddings.half(), 10, embeddings[:3])) == [3, 4, 5]


@pytest.mark.parametrize(
    ("embeddings", "expected"),
    [(torch.zeros(0, 4), []), (torch.zeros(3, 4), []), (torch.zeros(3, 0), []), (torch.eye(4)[[1, 1, 1]], [0])],
)
def test_collections_with_nothing_to_choose_between(embeddings, expected):
    assert chosen_for_review(embeddings, 2, torch.zeros(0, 0)) == expected
    assert chosen_for_review(embeddings, 2, embeddings) == chosen_for_review(embeddings, 0) == []


def test_a_collection_larger_than_a_sample_is_ordered_whole(monkeypatch):
    monkeypatch.setattr(typical, "_SAMPLE", 40)
    monkeypatch.setattr(typical, "_FROM_A_SAMPLE", 10)
    embeddings, groups = field(60, 50, 40)
    chosen = chosen_for_review(embeddings, 1000)
    assert sorted(chosen) == list(range(150))
    assert set(groups[chosen[:3]].tolist()) == {0, 1, 2}
