"""Bundles at paths and URIs."""

from uncap.cluster.storage import Location
from uncap.models.bundle import MANIFEST, Bundle
from uncap.models.card import model_card
from uncap.models.core.errors import InputError
from uncap.models.core.weights import pin
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.registry import back_end
from uncap.pipelines.stored.runs import CONFIG


def write_bundle(bundle: Bundle, location: Location) -> None:
    location.write_folder({"README.md": model_card(bundle).encode()} | bundle.files())


def find_bundle(location: Location) -> Location:
    """A run folder stands for its model."""
    if not location.exists():
        raise InputError(f"{location} does not exist. Name the model folder of a finished run, such as run/model.")
    if not (location / MANIFEST).exists():
        if (location / "model" / MANIFEST).exists():
            return location / "model"
        if (location / CONFIG).exists():
            raise InputError(f"{location} has not finished training. Run its command again to continue.")
        raise InputError(f"{location} is not a model bundle. Name the model folder of a run, such as run/model.")
    return location


def read_bundle(location: Location) -> Bundle:
    folder = find_bundle(location)
    return Bundle.read(lambda name: (folder / name).read(), folder)


def detector_of(bundle: Bundle, weights: str | None) -> VisionIdentity:
    """The bundle's detector, perhaps with its weights in another place."""
    if not back_end(bundle.detector.name).reads_images:
        raise InputError(
            "this model was trained on imported features, so it captions stores only. "
            "Import the images' features with uncap extract --from-features, and caption them with --store."
        )
    if weights is None:
        return bundle.detector
    return bundle.detector.model_copy(update={"weights": pin(weights), "revision": None})
