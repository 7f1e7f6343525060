"""A GPU's results against a CPU's. These need no Ray."""

import copy

import pytest
import torch

from uncap.models.captioners.base import BATCH
from uncap.models.vision.registry import load_detector
from world import encoded, picture

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_gpu_reads_and_detects_what_a_cpu_does(tiny, kind):
    cpu, gpu = load_detector(tiny.identity, "fp32", torch.device("cpu")), load_detector(tiny.identity, "auto")
    (theirs, size), (ours, our_size) = (one.read(encoded(picture(0), kind)) for one in (cpu, gpu))
    assert ours.is_cuda and size == our_size and (ours.cpu().float() - theirs).abs().mean() < 3
    [expected], [found] = cpu.extract([ours.cpu()]), gpu.extract([ours])
    assert (found.features.float() @ expected.features.float().T).amax(dim=1).median() > 0.995


def test_a_cuda_graph_writes_the_captions_of_a_cpu(world, caplog):
    bundle = copy.deepcopy(world.train("matched", {}))
    images = [{"detector": row.regions} for row in world.store.rows()][: BATCH // 2] * 4
    expected = [caption.text for caption in bundle.caption(images)]
    bundle.captioner.cuda()
    same = [caption.text == text for caption, text in zip(bundle.caption(images), expected, strict=True)]
    assert sum(same) >= 0.95 * len(same) and "without a CUDA graph" not in caplog.text
