"""Every path that a GPU takes, against a CPU's results. These need no Ray and no download: see scripts/gpu-check."""

import copy
import os
from dataclasses import replace

import pytest
import torch
from torch import distributed

from saved_encoders import save_with_open_clip, save_with_transformers
from seeded import write_tiny_encoder
from uncap.cluster import gpus
from uncap.models.captioners.base import BATCH
from uncap.models.core.devices import best_device, has_bf16
from uncap.models.detected.detectors.base import DetectorConfig
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.encoders.base import EncoderConfig
from uncap.models.images import gpu
from uncap.models.training import loop
from uncap.models.vision_models import identify, identify_encoder, load_vision
from uncap.models.wording.facts import facts_of
from uncap.models.wording.request import ImageFacts, Request
from world import MATCHED, SCENES, TRAINED, embedding_of, encoded, guessed, picture

CPU, DEVICE = torch.device("cpu"), best_device()
ON_GPU = DEVICE.type == "cuda"
MIXED = {"training.precision": "auto"}

pytestmark = pytest.mark.skipif(not ON_GPU and "UNCAP_REHEARSAL" not in os.environ, reason="there is no GPU")
only_on_a_gpu = pytest.mark.skipif(not ON_GPU, reason="there is no GPU")


@pytest.fixture(params=["owlvit", "detr", "siglip", "clip", "naflex", "chinese_clip", "open_clip"])
def identity(request, tiny, tmp_path):
    """Both detectors, and encoders on our own layers, on transformers and on open_clip."""
    if request.param == "open_clip":
        pytest.importorskip("open_clip")
        return identify_encoder(EncoderConfig(weights=str(save_with_open_clip(tmp_path / "encoder"))))
    if request.param in ("naflex", "chinese_clip"):
        return identify_encoder(EncoderConfig(weights=str(save_with_transformers(tmp_path, request.param))))
    if request.param == "detr":
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        torch.manual_seed(0)
        backbone = ResNetConfig(out_features=["stage4"])
        DetrForObjectDetection(DetrConfig(backbone_config=backbone, num_labels=91)).save_pretrained(tmp_path)
        return identify(DetectorConfig(name="detr", weights=str(tmp_path), size=128))
    if request.param == "owlvit":
        return tiny.identity
    return identify_encoder(EncoderConfig(weights=str(write_tiny_encoder(tmp_path, request.param))))


def training_of(world, method, settings, device=DEVICE):
    recipe, prepared = world.prepare(method, settings)
    return recipe, prepared, recipe.begin_training(prepared.spec(recipe), prepared.examples(recipe), device)


def operators_in(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return {event.name for event in profile.events()}


@only_on_a_gpu
def test_a_worker_finds_its_gpu_usable():
    assert gpus._fault() is None


@only_on_a_gpu
def test_jpeg_is_decoded_on_the_gpu():
    pytest.importorskip("torchvision")
    assert gpu.decode_square(encoded(picture(0), "JPEG"), 64, DEVICE).is_cuda


def test_a_vision_model_reads_and_sees_what_it_does_on_a_cpu(identity):
    cpu, ours = load_vision(identity, "fp32", CPU), load_vision(identity, "auto" if ON_GPU else "fp32")
    for kind in ("JPEG", "PNG"):
        (theirs, size), (pixels, our_size) = (one.read(encoded(picture(0), kind)) for one in (cpu, ours))
        assert pixels.device == DEVICE and size == our_size and (pixels.cpu().float() - theirs).abs().mean() < 3
        [expected], [found, *_] = cpu.extract([pixels.cpu()]), ours.extract([pixels] * 3)
        found, expected = (one[None] if ours.role == "encoder" else one.features for one in (found, expected))
        alike = torch.cosine_similarity(found.float()[:, None], expected.float(), dim=-1)
        assert alike.amax(dim=1).median() > 0.995
    if ours.role == "encoder":
        texts = ["a dog", "two cats on a sofa", "a text that is too long to be read at once. " * 9]
        assert torch.cosine_similarity(ours.embed_whole(texts).float(), cpu.embed_whole(texts).float()).min() > 0.995
        assert torch.equal(ours.piece_vectors(torch.arange(9)), cpu.piece_vectors(torch.arange(9)))


@pytest.mark.parametrize("method", TRAINED)
def test_a_method_learns_in_mixed_precision_and_captions(method, world):
    recipe, prepared, training = training_of(world, method, MIXED)
    for _ in training.steps():
        pass
    weights, history = loop.read_checkpoint(training.checkpoint())
    facts = {"run": "test", "last_epoch": history[-1]} | prepared.facts(training.examples)
    assert world.named(prepared.assemble(recipe, weights, facts).to(DEVICE), 1) >= 0.8


@pytest.mark.parametrize("method", MATCHED)
def test_a_cpus_checkpoint_goes_on_into_self_critical_training(method, world):
    settings = MIXED | {"training.epochs": 1, "training.self_critical_epochs": 1}
    (*_, first), (*_, second) = (training_of(world, method, settings, device) for device in (CPU, DEVICE))
    list(first.steps(40))
    second.restore(first.checkpoint())
    list(second.steps())
    assert [row["epoch"] for row in second.history] == [1, 2] and second.history[-1]["reward"] > 0


@only_on_a_gpu
def test_training_uses_no_fp16_lstm_and_no_attention_that_plans_for_each_shape(world):
    training, dtypes = training_of(world, "sre-fine", MIXED)[2], set()
    training.learner.lstm.register_forward_hook(lambda _, __, output: dtypes.add(output[0].dtype))
    list(training.steps(1))
    assert dtypes == {torch.float32} and has_bf16(DEVICE)
    used = operators_in(lambda: [list(training_of(world, method, MIXED)[2].steps(1)) for method in MATCHED])
    assert "aten::scaled_dot_product_attention" in used and not any("cudnn_attention" in name for name in used)


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=only_on_a_gpu)])
@pytest.mark.parametrize("method", MATCHED)
def test_a_group_reduces_to_the_gradient_of_a_lone_worker(method, backend, world, tmp_path, monkeypatch):
    monkeypatch.setenv(f"{backend.upper()}_SOCKET_IFNAME", "lo")
    (*_, alone), (*_, grouped) = (training_of(world, method, {}) for _ in range(2))
    distributed.init_process_group(backend, f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        grouped._network = loop._parallel(grouped.learner)
        for training in (alone, grouped):
            training.backward(training.examples.training[:40])
    finally:
        distributed.destroy_process_group()
    torch.testing.assert_close(*([p.grad for p in one.learner.parameters()] for one in (grouped, alone)))


@pytest.mark.parametrize("method", MATCHED)
def test_a_cuda_graph_writes_the_captions_of_a_cpu(method, trained, world, caplog):
    bundle, rows = copy.deepcopy(trained(method)), enumerate(world.store.rows())
    images = [{"detector": row.regions, "encoder": embedding_of(SCENES[n], n)} for n, row in rows][: BATCH // 2] * 4
    expected = [caption.text for caption in bundle.caption(images) + guessed(bundle, images)]
    found = bundle.to(DEVICE).caption(images) + guessed(bundle, images)
    same = [caption.text == text for caption, text in zip(found, expected, strict=True)]
    assert sum(same) >= 0.95 * len(same) and "without a CUDA graph" not in caplog.text


@pytest.mark.parametrize("asked", ["supported words", "paragraph", "facts", "corrections"])
def test_the_default_says_what_it_does_on_a_cpu(asked, trained):
    bundle = copy.deepcopy(trained("matched"))
    images = [{"encoder": embedding_of(scene, 3000 + n)} for n, scene in enumerate(SCENES[::7][:12])]
    request = Request.of(bundle.recipe.decoding, {"length": "paragraph"} if asked == "paragraph" else {})
    known = [ImageFacts(facts_of([{"name": "Rex"}])[0])] * len(images) if asked == "facts" else None
    if asked == "corrections":
        embeddings = torch.stack([image["encoder"] for image in images])
        given = [Reviewed(str(n), str(n), "Our {} {}".format(*scene)) for n, scene in enumerate(SCENES[::7][:4])]
        bundle = replace(bundle, corrections=Corrections(given, embeddings[:4], embeddings.float().mean(dim=0)))
    expected = bundle.caption(images, request, known)
    found = bundle.to(DEVICE).caption(images, request, known)
    same = [(ours, theirs) for ours, theirs in zip(found, expected, strict=True) if ours.text == theirs.text]
    assert len(same) >= len(images) - 1 and sum(bool(one.text) for one in expected) > len(images) // 2
    for both in same:
        torch.testing.assert_close(*([word.support for word in one.words] for one in both), atol=0.01, rtol=0)
