"""Our image tower against transformers', and 8-bit layers against floats."""

import pytest
import torch

from uncap.models.core import devices, int8
from uncap.models.core.devices import inference_dtype
from uncap.models.core.errors import InputError
from uncap.models.core.int8 import Int8Linear, NormedInt8Linear, quantise
from uncap.models.detected.detectors.owlvit import _DEVIATION, _MEAN
from uncap.models.encoders.layers import ACTIVATIONS
from uncap.models.vision.regions import corners
from uncap.models.vision_models import load_detector, load_vision
from world import picture

needs_int8 = pytest.mark.skipif(not int8.available(), reason="this processor has no 8-bit kernels")


def test_it_finds_the_features_and_boxes_of_transformers_own_network(tiny):
    from transformers import OwlViTForObjectDetection

    detector = load_detector(tiny.identity, "fp32", torch.device("cpu"))
    pixels, theirs = detector.prepare(picture(0)), OwlViTForObjectDetection.from_pretrained(detector.folder)
    mean, deviation = torch.tensor([_MEAN, _DEVIATION])[..., None, None]
    with torch.no_grad():
        grid, _ = theirs.image_embedder((pixels[None] / 255 - mean) / deviation, interpolate_pos_encoding=True)
        features = torch.nn.functional.normalize(theirs.class_head.dense0(grid.flatten(0, 2)), dim=1)
        boxes = corners(theirs.box_predictor(grid.flatten(1, 2), grid, interpolate_pos_encoding=True))[0]
    ours = detector.extract([pixels])[0].to(torch.float32)
    nearest = torch.cdist(torch.cat([ours.features, ours.boxes], 1), torch.cat([features, boxes], 1)).amin(dim=1)
    assert len(nearest) == 6 and nearest.max() < 0.003


@needs_int8
def test_an_8_bit_layer_is_close_and_its_rows_do_not_affect_each_other():
    torch.manual_seed(0)
    weight, bias, rows = torch.randn(48, 96), torch.randn(48), torch.randn(20, 96) * torch.logspace(-2, 3, 20)[:, None]
    layer, exact = Int8Linear(*quantise(weight), bias), rows @ weight.T + bias
    assert ((layer(rows.clone()) - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.03
    torch.testing.assert_close(layer(rows[:3].clone()), layer(rows.clone())[:3])
    torch.testing.assert_close(layer(torch.zeros(1, 96))[0], bias)


def test_no_two_neighbouring_weights_can_overflow_16_bits_and_a_lone_one_gets_all_the_levels():
    torch.manual_seed(0)
    levels, _ = quantise(torch.cat([torch.randn(500, 64), torch.ones(1, 64), -torch.eye(64)]))
    assert 255 * levels.long().view(-1, 2).sum(dim=1).abs().max() < 2**15
    assert torch.equal(levels[-64:], -127 * torch.eye(64, dtype=torch.int8))


@needs_int8
def test_zeros_beside_an_outlier_stay_zero_in_8_bits():
    rows = torch.zeros(1, 3072)
    rows[0, :2] = torch.tensor([30, -0.17])
    layer = Int8Linear(*quantise(torch.ones(16, 3072)), torch.zeros(16), least=-0.17)
    assert layer(rows)[0, 0] == pytest.approx(29.83, rel=0.01)


@needs_int8
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_an_8_bit_layer_that_norms_its_rows_activates_and_clips_what_is_beyond_its_levels(activation):
    torch.manual_seed(0)
    weight, bias, rows = torch.randn(48, 96) / 10, torch.randn(48), torch.randn(20, 96)
    rows[:2, 0] = torch.tensor([9, -9])
    rows *= torch.logspace(-2, 2, 20)[:, None]
    normed = torch.nn.functional.rms_norm(rows, (96,), eps=1e-4)
    exact = ACTIVATIONS.get(activation, torch.clone)(normed.clamp(-4, 4) @ weight.T + bias)
    found = NormedInt8Linear(*quantise(weight), bias, 1e-4, activation)(rows)
    assert ((found - exact).norm(dim=1) / exact.norm(dim=1)).max() < 0.03


@needs_int8
def test_the_8_bit_detector_finds_nearly_the_same_from_its_cache_too(tiny):
    exact, first, cached = (load_detector(tiny.identity, p, torch.device("cpu")) for p in ("fp32", "int8", "int8"))
    [theirs], [ours], [again] = (one.extract([exact.prepare(picture(1))]) for one in (exact, first, cached))
    assert (ours.features.float() @ theirs.features.float().T).amax(dim=1).median() > 0.995
    assert torch.equal(ours.features, again.features) and not torch.equal(ours.features, theirs.features)


def test_without_the_kernels_auto_falls_back_and_int8_is_refused():
    assert inference_dtype("auto", torch.device("cpu"), quantises=False) in (torch.float32, torch.bfloat16)
    with pytest.raises(InputError, match="Leave out --precision"):
        inference_dtype("int8", torch.device("cpu"), quantises=False)


@needs_int8
@pytest.mark.parametrize(
    ("bf16", "amx", "chosen"),
    [(False, False, ["float32", "int8"]), (True, False, ["bfloat16", "int8"]), (True, True, ["bfloat16", "bfloat16"])],
)
def test_only_the_encoder_is_quantised_unasked_and_not_with_amx(bf16, amx, chosen, tiny, tiny_encoder, monkeypatch):
    monkeypatch.setattr(devices, "has_bf16", lambda _: bf16)
    monkeypatch.setattr(devices, "cpu_has_amx", lambda: amx)
    models = [load_vision(one.identity, "auto", torch.device("cpu")) for one in (tiny, tiny_encoder)]
    assert [model.dtype for model in models] == [getattr(torch, name) for name in chosen]
