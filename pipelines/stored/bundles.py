"""Bundles at paths and URIs."""

import hashlib
import json
from collections.abc import Callable, Mapping

from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.card import model_card
from uncap.models.core.errors import InputError
from uncap.models.core.saved import Saved
from uncap.models.core.weights import pin
from uncap.models.text.words import TOKENISER_VERSION
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision.registry import kind_of
from uncap.pipelines.stored.migrations import BUNDLE, stored_recipe
from uncap.pipelines.stored.runs import CONFIG, MANIFEST


def bundle_files(bundle: Bundle) -> dict[str, bytes]:
    """Two for each part, and last the manifest."""
    parts, files = bundle.saved(), {}
    for name, part in parts.items():
        files[f"{name}.json"] = json.dumps(part.document, ensure_ascii=False).encode()
        files[f"{name}.safetensors"] = save({key: tensor.contiguous() for key, tensor in part.tensors.items()})
    manifest = BUNDLE.header | {
        "settings": bundle.recipe.model_dump(mode="json"),
        "vision": [model.model_dump() for model in bundle.vision.values()],
        "parts": list(parts),
        "tokeniser_version": TOKENISER_VERSION,
        "facts": bundle.facts,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return files | {MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False).encode()}


def parse_bundle(read: Callable[[str], bytes], where: object) -> Bundle:
    """`read` gives the bytes of one of the bundle's files."""
    try:
        manifest = json.loads(read(MANIFEST))
        BUNDLE.version_of(manifest, where)
        files = {name: read(name) for name in manifest["sha256"] if "/" not in name}
        if wrong := [n for n, data in files.items() if hashlib.sha256(data).hexdigest() != manifest["sha256"][n]]:
            raise ValueError(f"{wrong[0]} is not the file that {MANIFEST} describes")
        manifest = BUNDLE.read(manifest | {"files": files}, where)
        files, models = manifest["files"], [VisionIdentity(**model) for model in manifest["vision"]]
        parts = {n: Saved(json.loads(files[f"{n}.json"]), load(files[f"{n}.safetensors"])) for n in manifest["parts"]}
        return Bundle.restored(stored_recipe(manifest["settings"]), models, manifest["facts"], parts)
    except InputError:
        raise
    except (FileNotFoundError, KeyError, RuntimeError, SafetensorError, ValueError, ValidationError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the bundle {where} is damaged ({cause}). Copy the whole folder again.") from error


def write_bundle(bundle: Bundle, location: Location) -> None:
    location.write_folder({"README.md": model_card(bundle).encode()} | bundle_files(bundle))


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


def has_corrections(location: Location) -> bool:
    return location.is_folder() and (location / "corrections.json").exists()


def read_bundle(location: Location) -> Bundle:
    folder = find_bundle(location)
    return parse_bundle(lambda name: (folder / name).read(), folder)


def vision_of(bundle: Bundle, weights: Mapping[Role, str | None]) -> dict[Role, VisionIdentity]:
    """The bundle's vision models, perhaps with their weights in other places."""
    if not all(kind_of(model).reads_images for model in bundle.vision.values()):
        raise InputError(
            "this model was trained on imported features, so it captions stores only. "
            "Import the images' features with uncap extract --from-features, and caption them with --store."
        )
    return {
        role: model.model_copy(update={"weights": pin(place), "revision": None})
        if (place := weights.get(role))
        else model
        for role, model in bundle.vision.items()
    }
