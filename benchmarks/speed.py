"""Detection, training and search beside the plain way to do them, on the same cores or GPU. The sides take turns."""

import argparse
import copy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import torch

import plain
from seeded import write_owlvit, write_tiny_encoder
from timing import DEVICE, Line, peak, print_table, seconds
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.captioners.transformer import Transformer
from uncap.models.detected.detectors.base import Detector, DetectorConfig
from uncap.models.encoders.base import EncoderConfig
from uncap.models.matching.base import ImageFeatures
from uncap.models.methods import Recipe, make_recipe
from uncap.models.search.config import DecodingConfig
from uncap.models.vision_models import identify, identify_encoder
from uncap.models.wording.request import Request
from uncap.pipelines.extract.worker import ShardExtractor, extract_files
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import ImageFile, list_images
from uncap.pipelines.stored.bundles import write_bundle
from uncap.pipelines.stored.parts import Parts
from uncap.pipelines.stored.store import Store
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.prepare import Prepared, TrainingImages
from uncap.pipelines.train.stage import prepare


def extraction(ours: ShardExtractor, images: list[ImageFile]) -> Iterator[Line]:
    detector, files = ours.model, [image.file.local for image in images]
    sizes = (768, detector.identity.size)
    baselines = [partial(plain.Extraction(detector.folder, size, DEVICE), files) for size in sizes]
    # A worker would know the files again, and skip them.
    *theirs, taken = seconds(*baselines, lambda: list(extract_files(detector, images, Limits())))
    for size, other in zip(sizes, theirs, strict=True):
        yield f"extraction, against transformers at {size} px", "images/s", len(files) / other, len(files) / taken
    yield (
        f"the detector, against the {str(detector.dtype).removeprefix('torch.')} peak",
        "GOP/s",
        peak(detector.dtype),
        work(detector) * len(files) / taken,
    )


def work(detector: Detector) -> float:
    """Billions of operations in the matrix products of one image: patches, twelve layers and the class head."""
    tokens, width = (detector.identity.size // 32) ** 2 + 1, 768
    return 2e-9 * tokens * width * (3 * 32 * 32 + 12 * (12 * width + 2 * tokens) + 512)


def prepared_for(recipe: Recipe, store: Store, sentences: Path) -> Prepared:
    text = read_corpus(TextFiles(Location.of(sentences)), recipe, Limits())
    return prepare(TrainingImages.of(Parts.of(store.location, store)), text, recipe)


def training(store: Store, sentences: Path, steps: int = 30) -> Iterator[Line]:
    recipe = make_recipe({"method": "object-centric"})
    prepared = prepared_for(recipe, store, sentences)
    examples, spec, batch = prepared.examples(recipe), prepared.spec(recipe), recipe.training.batch_size
    ours = recipe.begin_training(spec, examples, DEVICE)
    assert isinstance(ours.learner, Transformer)
    sides = (plain.training_steps(examples, ours.learner.config, spec.vocabulary, batch, DEVICE), ours.steps())
    theirs, taken = seconds(*(lambda side=side: list(islice(side, steps)) for side in sides))
    yield "training, against nn.Transformer", "sentences/s", steps * batch / theirs, steps * batch / taken


def trained(store: Store, sentences: Path, by: str) -> Bundle:
    """A model after one epoch, by when its captions have their usual length."""
    recipe = make_recipe({"matching.by": by, "training.epochs": 1})
    prepared = prepared_for(recipe, store, sentences)
    run = recipe.begin_training(prepared.spec(recipe), prepared.examples(recipe), DEVICE)
    for _ in run.steps():
        pass
    return prepared.assemble(
        recipe, run.learner.learned(), {"last_epoch": run.history[-1]} | prepared.facts(run.examples)
    )


@torch.inference_mode()
def searching(bundle: Bundle, store: Store) -> Iterator[Line]:
    seen = ImageFeatures({"detector": next(store.batches())}, bundle.grounding)
    conditioning, config = bundle.recipe.build_pairing().condition(seen, bundle.datastore), DecodingConfig(beams=5)
    captioner, count = bundle.captioner.to(DEVICE), len(conditioning)
    assert isinstance(captioner, Transformer)
    slow = replace(bundle, captioner=copy.copy(captioner))
    slow.captioner.begin = partial(plain.Uncached, captioner)

    def one_by_one() -> list[str]:
        return [slow.drafter.search(conditioning[n : n + 1], config)[0][0][0] for n in range(count)]

    def together() -> list[str]:
        return [beams[0][0] for beams in bundle.drafter.search(conditioning, config)]

    same = sum(a == b for a, b in zip(one_by_one(), together(), strict=True))
    theirs, ours = seconds(one_by_one, together)
    yield f"5 beams, against no cache or batch ({same} of {count} the same)", "images/s", count / theirs, count / ours
    fixed = DecodingConfig(beams=5, min_words=12, max_words=12)
    theirs, ours = seconds(
        plain.generation(captioner, conditioning.to(DEVICE), 5, 12), partial(bundle.drafter.search, conditioning, fixed)
    )
    yield "5 beams and 12 words, against generate", "images/s", count / theirs, count / ours


def the_default(weights: Path | None, images: list[ImageFile], sentences: Path, folder: Path) -> Iterator[Line]:
    """Captioning stored embeddings. A seeded encoder sees nothing, so many of its pictures are declined."""
    identity = identify_encoder(EncoderConfig(weights=str(weights) if weights else None))
    store = Store(Location.of(folder), identity, [], [])
    store.add(ShardExtractor(store.location, identity, "auto", Limits())(images).shard or "")
    bundle = trained(store, sentences, "embeddings").to(DEVICE).warmed()
    stored = list(Parts.of(store.location, store).features())
    guessing = Request.of(bundle.recipe.decoding, {"guess": True})
    written = sum(caption.status == "ok" for caption in bundle.caption(stored))
    theirs, ours = seconds(partial(bundle.caption, stored, guessing), partial(bundle.caption, stored))
    name = f"the default on a store, against --guess ({written} of {len(stored)} written)"
    yield name, "images/s", len(stored) / theirs, len(stored) / ours


def cold_start(model: Path, weights: Path, image: ImageFile) -> Iterator[Line]:
    commands = (["-c", plain.LOAD_DETECTOR, weights], ["-m", "uncap", "caption", "--model", model, image.file.local])
    sides = (partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True) for words in commands)
    theirs, ours = seconds(*sides)
    yield "the first caption, against loading the detector", "s", theirs, ours


def measure(arguments: argparse.Namespace, folder: Path) -> Iterator[Line]:
    if arguments.seeded:
        write_owlvit(folder / "weights", {}, {})
    identity = identify(DetectorConfig(weights=str(folder / "weights") if arguments.seeded else None))
    extractor = ShardExtractor(Location.of(folder / "store"), identity, "auto", Limits())
    images = list_images(Location.of(arguments.images), Limits()).images
    yield from extraction(extractor, images[: 128 if DEVICE.type == "cuda" else 8])
    store = Store(extractor.store, identity, [], [])
    store.add(extractor(images[:64]).shard or "")
    yield from training(store, arguments.sentences)
    write_bundle(bundle := trained(store, arguments.sentences, "terms"), Location.of(folder / "model"))
    yield from searching(bundle, store)
    yield from cold_start(folder / "model", extractor.model.folder, images[0])
    encoder = write_tiny_encoder(folder / "encoder", "siglip") if arguments.seeded else None
    yield from the_default(encoder, images[:128], arguments.sentences, folder / "embedded")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of 128 photographs or more")
    parser.add_argument("--sentences", type=Path, required=True)
    parser.add_argument("--seeded", action="store_true", help="seeded weights: nothing is downloaded")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print_table(measure(arguments, Path(folder)))


if __name__ == "__main__":
    main()
