"""Our towers against transformers' own, on seeded weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from seeded import write_encoder, write_tiny_encoder
from uncap.models.core import int8
from uncap.models.encoders import layers, merging, siglip
from uncap.models.encoders.base import EncoderConfig
from uncap.models.vision_models import identify_encoder, load_encoder
from world import picture

needs_int8 = pytest.mark.skipif(not int8.available(), reason="this processor has no 8-bit kernels")
CPU = torch.device("cpu")


def changed(folder, change):
    """The seeded encoder in the folder, after `change(name, tensor)` has been at each of its tensors."""
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        change(name, tensor)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")
    return folder


def as_if_trained(name, tensor):
    """Seeded biases are all 0 and gains all 1, which would hide a fault in folding them."""
    if name.endswith("bias") or "norm" in name:
        tensor += 0.1 * torch.randn_like(tensor)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_an_encoder_gives_the_embeddings_of_transformers(family, tmp_path):
    from transformers import AutoModel

    weights = changed(write_tiny_encoder(tmp_path, family), as_if_trained)
    encoder = load_encoder(identify_encoder(EncoderConfig(weights=str(weights))), "fp32")
    pixels, texts = [encoder.prepare(picture(seed)) for seed in range(3)], ["a dog", "two cats <eos> on a sofa"]
    ids = torch.tensor([one.ids for one in encoder.tokenizer.encode_batch(texts)])
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(weights)(input_ids=ids, pixel_values=torch.stack(pixels) / 127.5 - 1)
    ours = torch.stack(encoder.extract(pixels)), encoder.embed(texts)
    for found, expected in zip(ours, (theirs.image_embeds, theirs.text_embeds), strict=True):
        torch.testing.assert_close(found.float(), functional.normalize(expected), atol=2e-3, rtol=0)


@needs_int8
@pytest.mark.parametrize("family", ["siglip", "clip"])
@pytest.mark.parametrize("bf16", [False, True])
def test_in_8_bits_it_gives_nearly_the_same(family, bf16, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "cpu_has_bf16", lambda: bf16)  # For the steps that are left in floats.
    weights = changed(write_tiny_encoder(tmp_path, family), as_if_trained)
    identity, found = identify_encoder(EncoderConfig(weights=str(weights))), []
    for precision in ("fp32", "int8"):
        encoder = load_encoder(identity, precision, torch.device("cpu"))
        images = torch.stack(encoder.extract([encoder.prepare(picture(n)) for n in range(3)]))
        found.append(torch.cat([images, encoder.embed(["a dog", "two cats on a sofa"])]).float())
    assert torch.cosine_similarity(*found).min() > 0.995 and not torch.equal(*found)


@pytest.mark.parametrize("sizes", [None, torch.arange(1.0, 13).view(2, 1, 1, 6)])
def test_attention_by_products_is_torchs_also_where_the_powers_leave_the_range(sizes):
    torch.manual_seed(0)
    parts, bias = torch.randn(3, 2, 3, 6, 8), None if sizes is None else sizes.log()
    parts[:2, 0, 1] += 10
    parts[0, 1, 2] += 10
    parts[1, 1, 2] -= 10
    ours = layers._attention_by_products(parts.clone(), bias)
    torch.testing.assert_close(ours, torch.nn.functional.scaled_dot_product_attention(*parts, bias), atol=1e-3, rtol=0)


def test_like_points_are_grouped_and_the_heavier_stay_apart():
    points = torch.tensor([[0.0], [1], [10], [11.5], [30]])
    even, uneven = (merging.groups(points, torch.tensor(w), 4) for w in ([1.0] * 5, [9.0, 9, 1, 1, 1]))
    assert even[0] == even[1] and uneven[2] == uneven[3] and len(even.unique()) == len(uneven.unique()) == 4
    assert len(merging.groups(torch.zeros(6, 2), torch.ones(6), 3).unique()) == 3


@pytest.fixture
def merged(tmp_path, monkeypatch):
    """Makes a small SigLIP that merges its 16 tokens into 10 and then 4, and gives its identity."""

    def make(change):
        tower = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
        weights = changed(write_encoder(tmp_path, "siglip", tower, {"image_size": 32, "patch_size": 8}), change)
        identity = identify_encoder(EncoderConfig(weights=str(weights)))
        monkeypatch.setitem(siglip.MERGES, identity.checksum, siglip.Merges({0: 10, 1: 4}, {0: 24}))
        return identity

    return make


@needs_int8
@pytest.mark.parametrize("bf16", [False, True])
def test_merging_equal_tokens_changes_nothing_and_fp32_never_merges(bf16, merged, monkeypatch):
    monkeypatch.setattr(layers, "cpu_has_bf16", lambda: bf16)
    identity = merged(lambda name, tensor: tensor.zero_() if "position" in name else as_if_trained(name, tensor))
    exact, ours = (load_encoder(identity, precision, CPU) for precision in ("fp32", "int8"))
    kinds = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8)[[0] * 12 + [1, 1, 2, 3]]
    four_kinds = kinds.view(4, 4, 3, 8, 8).permute(2, 0, 3, 1, 4).reshape(3, 32, 32)
    noise = torch.randint(256, (3, 32, 32), dtype=torch.uint8)
    same, other = torch.cosine_similarity(*(torch.stack(e.extract([four_kinds, noise])).float() for e in (exact, ours)))
    assert same > 0.999 > other


@needs_int8
def test_a_sentence_s_like_tokens_are_merged_and_it_is_still_read_at_its_last_place(merged):
    """Without positions all of the padding is alike, so merging it loses nothing."""
    sentences = ["a dog", "x" * 60, "two cats on a sofa", "an owl", "a horse in a green field"]

    def last_place_only(name, tensor):
        if "position" in name:
            tensor[:-1] = 0
            tensor[-1] *= 50
        else:
            as_if_trained(name, tensor)

    identity = merged(last_place_only)
    exact, ours = (load_encoder(identity, precision, CPU) for precision in ("fp32", "int8"))
    together = ours.embed_roughly(sentences).float()
    alone = torch.cat([ours.embed_roughly([one]) for one in sentences]).float()
    assert ours.has_rough_way and not exact.has_rough_way
    assert not (together == ours.embed(sentences)).all(dim=1).any()
    assert torch.cosine_similarity(together, alone).min() > 0.9999
    assert torch.cosine_similarity(together, exact.embed(sentences).float()).min() > 0.999


@needs_int8
@pytest.mark.parametrize("bf16", [False, True])
def test_in_8_bits_an_embedding_does_not_depend_on_its_batch(bf16, merged, monkeypatch):
    monkeypatch.setattr(layers, "cpu_has_bf16", lambda: bf16)
    encoder = load_encoder(merged(as_if_trained), "int8", CPU)
    pixels = [encoder.prepare(picture(seed)) for seed in range(7)]
    assert encoder.batch_size > 1
    assert torch.equal(torch.stack(encoder.extract(pixels)), torch.stack([encoder.extract([one])[0] for one in pixels]))
