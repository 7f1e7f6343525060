import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch

from seeded import write_tiny_encoder
from uncap.models.core.threads import batches, side_by_side
from uncap.models.encoders.base import EncoderConfig
from uncap.models.vision_models import identify_encoder, load_encoder
from world import picture

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def usual_threads():
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)


@pytest.mark.parametrize(
    ("threads", "shares"), [(1, [1, 1, 1]), (2, [1, 1, 2]), (4, [2, 2, 4]), (4, [1] * 4 + [2, 2]), (32, [4] * 8)]
)
def test_items_share_the_threads_and_keep_their_order(threads, shares):
    torch.set_num_threads(threads)
    done = side_by_side(lambda item: (item, torch.get_num_threads()), range(len(shares)), CPU)
    assert done == list(enumerate(shares))


def test_two_items_are_worked_on_at_once():
    torch.set_num_threads(2)
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(side_by_side(lambda _: barrier.wait(), "ab", CPU)) == [0, 1]


def working_threads():
    barrier = threading.Barrier(2, timeout=30)
    return set(side_by_side(lambda _: (barrier.wait(), threading.current_thread())[1], "ab", CPU))


def test_the_same_threads_work_on_a_callers_next_items_and_another_caller_has_its_own():
    torch.set_num_threads(2)
    first = working_threads()
    assert working_threads() == first
    with ThreadPoolExecutor(1) as other:
        assert not other.submit(working_threads).result() & first


def test_a_forked_process_does_not_wait_for_its_parents_threads():
    torch.set_num_threads(2)
    working_threads()
    child = multiprocessing.get_context("fork").Process(target=working_threads, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("items", [(1, 2), (1, 0)])
def test_later_threads_get_all_the_cores_even_after_an_error(items):
    torch.set_num_threads(2)
    with suppress(ZeroDivisionError):
        side_by_side(lambda item: 1 / item, items, CPU)
    seen = [torch.get_num_threads()]
    later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert seen == [2, 2]


@pytest.mark.parametrize(
    ("count", "device", "sizes"),
    [(0, "cpu", []), (20, "cpu", [20]), (41, "cpu", [21, 20]), (160, "cpu", [40] * 4), (160, "cuda", [64, 64, 32])],
)
def test_batches_come_in_whole_rounds_on_a_cpu_and_full_on_a_gpu(count, device, sizes):
    torch.set_num_threads(2)
    assert [len(range(count)[part]) for part in batches(count, 64, torch.device(device))] == sizes


def test_embeddings_do_not_depend_on_the_threads(tmp_path):
    identity, found = identify_encoder(EncoderConfig(weights=str(write_tiny_encoder(tmp_path, "siglip")))), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        encoder = load_encoder(identity, "fp32", CPU)
        images = encoder.extract([None if n == 4 else encoder.prepare(picture(n)) for n in range(30)])
        assert [bool(embedding.any()) for embedding in images] == [n != 4 for n in range(30)]
        sentences = encoder.embed(["a dog " * (n % 7) + "on a sofa" * (n // 7) for n in range(30)])
        found.append(torch.cat([torch.stack(images), sentences]))
    torch.testing.assert_close(*found, atol=1e-3, rtol=0)
