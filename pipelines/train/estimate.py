"""About how long a fit will take: its operations, over the speed that this machine shows in one matrix product."""

import time
from collections.abc import Mapping, Sequence

import torch

from uncap.cluster.resources import Node
from uncap.cluster.storage import Location
from uncap.models.core.devices import has_bf16
from uncap.models.core.int8 import Int8Linear, quantise
from uncap.models.encoders.layers import float_step
from uncap.models.methods import Recipe
from uncap.models.text.corpus import Corpus
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import kind_of
from uncap.pipelines.formats.sources import ImageFile
from uncap.pipelines.progress import count
from uncap.pipelines.stored.parts import held_parts

_CPU = torch.device("cpu")
_SIDE = 768
_SECONDS_TO_START = 40
# The shares of that speed that a tower and a small captioner's training are taken to reach.
_TOWER_SHARE, _TRAINING_SHARE = 0.7, 0.3
_TOKENS_A_WORD, _NEW_TOKENS_A_SENTENCE = 1.3, 4
_TRAINING_CORES = 8


def _speed(dtype: torch.dtype) -> float:
    """Operations a second on one core. With more, their waiting for each other would count as work."""
    weight, bias, rows = torch.ones(_SIDE, _SIDE), torch.ones(_SIDE), torch.ones(_SIDE, _SIDE)
    threads, taken = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        in_integers = dtype == torch.int8
        product = Int8Linear(*quantise(weight), bias) if in_integers else float_step(weight.to(dtype), bias.to(dtype))
        for _ in range(4):
            start = time.thread_time()
            product(rows)
            taken.append(time.thread_time() - start)
    finally:
        torch.set_num_threads(threads)
    return 2 * _SIDE**3 / max(min(taken), 1e-5)


def _training_operations(recipe: Recipe, corpus: Corpus) -> float:
    """Six for each weight and token."""
    sizes, config = recipe.captioner.model_dump(), recipe.training
    width, scored = sizes.get("width", 0), min(len(corpus.counts), recipe.corpus.max_vocabulary)
    if sampled := sizes.get("sampled_softmax"):
        scored = min(scored, sampled + _NEW_TOKENS_A_SENTENCE * config.batch_size)
    weights = width * (scored + 16 * width)
    tokens = _TOKENS_A_WORD * corpus.counts.total() / len(corpus)
    return float(6 * weights * tokens * config.all_epochs * config.epoch_size(len(corpus)) * recipe.trains)


def unseen(images: Sequence[ImageFile], models: Sequence[VisionIdentity], store: Location) -> dict[VisionIdentity, int]:
    """How many of the images each vision model has yet to see."""
    ids, parts = {image.id for image in images}, held_parts(store)
    return {model: len(ids.difference(*(p.entries for p in parts if p.model.same_as(model)))) for model in models}


def estimate(
    images: Mapping[VisionIdentity, int], recipe: Recipe, corpus: Corpus, nodes: list[Node], precision: str = "auto"
) -> str:
    """How many sentences need embedding shows only as they are embedded, so it may give two times."""
    first, cores = recipe.matching.embedded or len(corpus), sum(node.cpus for node in nodes)
    costs = {model: kind_of(model).operations(model) for model in images}
    training = _training_operations(recipe, corpus) / min(max(node.cpus for node in nodes), _TRAINING_CORES)
    training /= _TRAINING_SHARE * _speed(torch.bfloat16 if has_bf16(_CPU) else torch.float32)
    on_gpus = any(node.gpus for node in nodes)  # There a precision may be named that a processor lacks.
    speeds = {model: _speed(kind_of(model).dtype_for("auto" if on_gpus else precision, _CPU)) for model in images}

    def time_with(sentences: int) -> str:
        towers = sum((images[one] * image + sentences * text) / speeds[one] for one, (image, text) in costs.items())
        seconds = _SECONDS_TO_START + towers / cores / _TOWER_SHARE + training
        return count(round(seconds / 3600), "hour") if seconds > 3 * 3600 else count(round(seconds / 60), "minute")

    least, most = (time_with(min(len(corpus), size)) for size in (first, first * recipe.matching.growth))
    about = least if least == most else f"{least}, or up to {most} if the sentences are very varied"
    if on_gpus:
        return f"On the processors alone this would take about {about}. Each stage will show its time left."
    return f"This should take about {about}."
