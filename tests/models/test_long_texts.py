"""Texts of any length are kept, read whole and written whole. All the sentences are model-written."""

import pytest
import torch
from torch.nn import functional

from planted import Planted, meaning
from uncap.models.core.ragged import Ragged
from uncap.models.text.cutting import halves
from uncap.models.text.words import split
from uncap.models.vision_models import load_encoder

WINDOW = 12
CPU = torch.device("cpu")


class Narrow(Planted):
    """As real encoders do, it drops what lies past its window."""

    def embed(self, sentences):
        return functional.normalize(torch.stack([meaning(split(text)[:WINDOW]) for text in sentences])).half()

    def pieces(self, sentences):
        whole = super().pieces(sentences)
        return Ragged.of(whole.row(row)[:WINDOW] for row in range(len(whole)))


@pytest.mark.parametrize("start", ["It was a long day, and we walked on. " * 5, "这是很长的一天" * 9, "on and " * 30])
def test_the_end_of_a_long_text_counts_and_a_short_text_is_as_it_was(start):
    encoder, texts = Narrow(Planted.identify(), "fp32", CPU), [f"{start}dog", "a cat", f"{start}horse"]
    cut, whole = encoder.embed(texts).float(), encoder.embed_whole(texts).float()
    dog, horse = meaning(["dog"]), meaning(["horse"])
    assert cut[0].equal(cut[2]) and whole[1].equal(cut[1])
    assert whole[0] @ dog > whole[2] @ dog and whole[2] @ horse > whole[0] @ horse
    assert whole.norm(dim=1).tolist() == pytest.approx([1] * 3, abs=1e-3)


def test_a_real_tokenizer_is_shown_every_word_of_a_long_text(tiny_encoder):
    encoder, shown = load_encoder(tiny_encoder.store.model, "fp32", CPU), []
    text = " ".join(f"dog number {n} sits on a sofa." for n in range(60))
    encoder.embed_whole([text], lambda parts: shown.extend(parts) or encoder.embed(parts))
    assert " ".join(shown) == text and len(shown) > 1
    assert all(not encoder.embed([part]).equal(encoder.embed([f"{part} cat"])) for part in shown[:3])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A dog runs, and jumps. It is a big dog.", ("A dog runs, and jumps.", "It is a big dog.")),
        ("A. A dog runs far, and a cat sits", ("A. A dog runs far,", "and a cat sits")),
        ("狗在跑，猫在睡觉", ("狗在跑，", "猫在睡觉")),
        ("นั่งนั่ง", ("นั่ง", "นั่ง")),
        ("ab", ("a", "b")),
    ],
)
def test_a_text_is_halved_at_its_best_seam(text, expected):
    assert halves(text) == expected
