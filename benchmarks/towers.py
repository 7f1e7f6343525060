"""The encoder's two towers beside plain fp32 transformers, and beside the fastest matrix product of this machine.

With --runtimes, the image tower also beside OpenVINO and ONNX Runtime: see runtimes.py.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModel, SiglipImageProcessorPil

from runtimes import Run, Runtimes
from seeded import write_encoder
from timing import DEVICE, Line, own_clock, peak, print_table, seconds
from uncap.cluster.storage import Location
from uncap.models.encoders.base import EncoderConfig
from uncap.models.encoders.two_towers import TwoTowers
from uncap.models.vision_models import identify_encoder, load_encoder
from uncap.pipelines.extract.worker import extract_files
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, list_images
from uncap.pipelines.stored.store import Row

_BATCH = 64 if DEVICE.type == "cuda" else 4


class Pooled(nn.Module):
    """A tower of transformers, from one tensor to one tensor."""

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, inputs: Tensor) -> Tensor:
        return self.tower(inputs).pooler_output


def in_batches(run: Run, inputs: Tensor) -> Tensor:
    with torch.inference_mode():
        return torch.cat([torch.as_tensor(run(batch.to(DEVICE))).float().cpu() for batch in inputs.split(_BATCH)])


@dataclass(frozen=True)
class Side:
    """Images or sentences. `ours` embeds some of the items, and `inputs` makes them the input of their `tower`."""

    name: str
    items: Sequence[Any]
    timed: int
    tower: Pooled
    inputs: Callable[[Sequence[Any]], Tensor]
    ours: Callable[[Sequence[Any]], Tensor]

    def lines(self, checked: int, runtimes: Sequence[str], folder: Path) -> Iterator[Line]:
        """The first items give the cosines, and the last calibrate. Each of the others is timed in turns with ours."""
        inputs, few = self.inputs(self.items[:checked]), self.items[: self.timed]
        exact = in_batches(self.tower, inputs)

        @lru_cache(maxsize=1)
        def cosine(run: Run) -> float:
            return 1 if run is self.tower else float(torch.cosine_similarity(in_batches(run, inputs), exact).mean())

        others: list[Iterable[tuple[str, Run]]] = [[("fp32 transformers", self.tower)]]
        if runtimes:
            exported = Runtimes(self.tower, list(self.inputs(self.items[-checked:]).split(_BATCH)), cosine, folder)
            others += [getattr(exported, name)() for name in runtimes]
        near = float(torch.cosine_similarity(self.ours(self.items[:checked]).float(), exact).mean())
        for other, run in chain(*others):
            ways = lambda run=run: in_batches(run, self.inputs(few)), partial(self.ours, few)
            theirs, taken = seconds(*ways, clock=own_clock())
            yield f"{self.name}, against {other}", f"{self.name}/s", len(few) / theirs, len(few) / taken
            yield "their embeddings' likeness to those of fp32", "cosine", cosine(run), near


def measure(encoder: TwoTowers, arguments: argparse.Namespace, folder: Path) -> Iterator[Line]:
    images = list_images(Location.of(arguments.images), Limits()).images
    sentences = arguments.sentences.read_text().lower().splitlines()
    model, most = AutoModel.from_pretrained(encoder.folder).to(DEVICE).eval(), peak(encoder.dtype)
    processor = SiglipImageProcessorPil.from_pretrained(encoder.folder)

    def pixels(some: Sequence[ImageFile]) -> Tensor:
        pictures = [Image.open(image.file.local).convert("RGB") for image in some]
        return processor(images=pictures, return_tensors="pt").pixel_values

    def tokens(some: Sequence[str]) -> Tensor:
        return torch.tensor([one.ids for one in encoder.tokenizer.encode_batch(some)])

    def extracted(some: Sequence[ImageFile]) -> Tensor:
        return torch.stack([row.embedding for row in extract_files(encoder, some, Limits()) if isinstance(row, Row)])

    batches, checked = 2 if DEVICE.type == "cuda" else torch.get_num_threads(), arguments.checked
    spread = images[:: max(1, len(images) // max(2 * checked, batches * _BATCH))]
    sides = (
        Side("images", spread, batches * _BATCH, Pooled(model.vision_model).eval(), pixels, extracted),
        Side("sentences", sentences, 4 * batches * _BATCH, Pooled(model.text_model).eval(), tokens, encoder.embed),
    )
    precision = str(encoder.dtype).removeprefix("torch.")
    for side, operations in zip(sides, encoder.operations(encoder.identity), strict=True):
        lines = side.lines(checked, arguments.runtimes if side.name == "images" else (), folder)
        yield (first := next(lines))
        yield from lines
        # These are the whole network's operations, also those that merging tokens spares.
        yield f"{side.name}, against the {precision} peak", "GOP/s", most, 1e-9 * operations * first[3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of 128 photographs or more")
    parser.add_argument("--sentences", type=Path, required=True)
    parser.add_argument("--seeded", action="store_true", help="seeded weights of the same sizes: nothing is downloaded")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--runtimes", nargs="+", choices=("openvino", "onnxruntime"), default=())
    parser.add_argument("--checked", type=int, default=32, help="how many give the cosines; as many calibrate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weights = str(write_encoder(Path(folder), "siglip", {}, {})) if arguments.seeded else None
        encoder = load_encoder(identify_encoder(EncoderConfig(weights=weights)), arguments.precision)
        assert isinstance(encoder, TwoTowers)
        print_table(measure(encoder, arguments, Path(folder)))


if __name__ == "__main__":
    main()
