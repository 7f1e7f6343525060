"""Putting a model into its run. The run's corrections go into it, and none is lost with the model that it replaces."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from uncap.cluster.storage import PARTIAL, Location
from uncap.models.bundle import Bundle
from uncap.models.core.ragged import even_sample
from uncap.models.drafting.corrections import Corrections, Reviewed
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import kind_of, load_encoder
from uncap.pipelines.formats.corrections import Correction, cleaned
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.progress import count
from uncap.pipelines.review.corrected_images import embedded_rows, stored_rows
from uncap.pipelines.review.style_names import follow_styles
from uncap.pipelines.stored.bundles import write_bundle
from uncap.pipelines.stored.corrections import History
from uncap.pipelines.stored.parts import held_parts, open_or_create
from uncap.pipelines.stored.replacing import described, interrupted, sha256
from uncap.pipelines.stored.runs import MANIFEST, Run
from uncap.pipelines.stored.store import Row, Store, write_shard

log = logging.getLogger(__name__)

_SAMPLE = 512
_PART, _STRANDED = "corrections.json", "stranded-"


def _keep(run: Run, encoder: VisionIdentity, rows: Mapping[str, Row]) -> None:
    """So that like images go on learning from a correction when its own image is gone."""
    store = open_or_create(run.corrected_images, encoder) if rows else None
    if store is not None and (new := [replace(r, id=mark) for mark, r in rows.items() if mark not in store.entries]):
        store.add(write_shard(store.location, new))
        store.save()


def set_aside_stranded(run: Run) -> None:
    """Call it before claiming the run, which deletes drafts. uncap 0.1 wrote a model as one, and if it was killed, that
    may hold the only copy of the corrections.
    """
    for file in list(run.location.local.glob(f".*{PARTIAL}/{_PART}")) if run.location.local else ():
        run.corrections.make_folder()
        file.parent.rename((run.corrections / f"{_STRANDED}{file.parent.stem[1:]}").key)


def _keep_embeddings(run: Run, folder: Location, captions: Sequence[Reviewed]) -> None:
    with suppress(FileNotFoundError, KeyError, SafetensorError, ValueError):
        manifest, name = json.loads((folder / MANIFEST).read()), "corrections.safetensors"
        embeddings = load(described(lambda name: (folder / name).read(), name, manifest["sha256"][name]) or b"")
        pairs = zip(captions, embeddings["embeddings"], strict=True)
        rows = {c.fingerprint: Row("", "", c.fingerprint, "", 0, 0, e) for c, e in pairs if e.any()}
        for model in (VisionIdentity(**model) for model in manifest["vision"]):
            _keep(run, model, rows if kind_of(model).role == "encoder" else {})


def _take_from(run: Run, history: History, folder: Location) -> None:
    """Those of a model's corrections that the history lacks. The rest of the model may be damaged, or gone."""
    if not (folder / _PART).exists():
        return
    data, known = (folder / _PART).read(), {(one.fingerprint, one.text) for one in history.given()}
    try:
        captions = [Reviewed.restored(caption) for caption in json.loads(data)["captions"]]
        new = [one for one in captions if not known & {(one.fingerprint, t) for t in (one.text, cleaned(one.text))}]
    except (KeyError, TypeError, ValueError):
        (copy := run.corrections / f"unreadable-{sha256(data)[:8]}.json").write(data)
        log.warning(f"{folder / _PART} cannot be read as a model's corrections. It is kept as {copy}.")
        return
    if new := [one for one in new if cleaned(one.text) or not one.text]:
        styles: dict[int, str] = {}
        with suppress(FileNotFoundError, KeyError, ValueError):
            styles = dict(enumerate(json.loads((folder / "datastore.json").read())["styles"]))
        styles = {one.style: f"style-{one.style + 1}" if one.style else "" for one in new} | styles
        _keep_embeddings(run, folder, captions)
        found = (
            Correction(c.name, cleaned(c.text), "", c.fingerprint, styles[c.style], c.length, c.struck) for c in new
        )
        history.add(found, "the model")


def history_of(run: Run) -> History:
    """With the corrections that until now only its model held, as uncap 0.1 kept them. The run must be claimed."""
    history = History.read(run.corrections_history)
    _take_from(run, history, run.model)
    for name in sorted(run.corrections.children()):
        if name.startswith(_STRANDED):
            _take_from(run, history, run.corrections / name)
            (run.corrections / name).delete()
    return history


def _mean_of(embeddings: Sequence[torch.Tensor]) -> torch.Tensor:
    """Blank pictures do not count."""
    found = torch.stack([embedding.float() for embedding in embeddings])
    return found.sum(dim=0) / found.any(dim=1).sum().clamp(min=1)


def _centre(bundle: Bundle, parts: Sequence[Store], encoder: VisionIdentity, own: Sequence[Row]) -> torch.Tensor:
    """The mean of the field's images. A model that has seen none takes the corrected ones, and the typical picture."""
    if part := next(filter(len, parts), None):
        ids = list(part.entries)
        rows = part.rows([ids[place] for place in even_sample(len(ids), _SAMPLE).tolist()])
        return _mean_of([row.embedding for row in rows])
    if bundle.corrections and len(bundle.corrections.centre):
        return bundle.corrections.centre
    typical = load_encoder(encoder).typical_image()
    return _mean_of([*(row.embedding for row in own), typical])


def _for_model(bundle: Bundle, corrections: Sequence[Correction]) -> dict[Correction, Reviewed]:
    styles = list(bundle.datastore.style_names) or [""]
    ours = (one for one in corrections if one.style in styles and not one.withdrawn)
    return {
        one: Reviewed(one.name, one.fingerprint, one.text, styles.index(one.style), one.struck, one.length)
        for one in ours
    }


def with_corrections(
    bundle: Bundle,
    corrections: Sequence[Correction],
    stores: Sequence[Location | None],
    encoder: VisionIdentity | None,
    limits: Limits,
    run: Run | None = None,
) -> Bundle:
    """These and no others, as far as it has their styles. stores: the training images' first. run: keeps embeddings."""
    if not (ours := _for_model(bundle, corrections)):
        return replace(bundle, corrections=None)
    captions = list(ours.values())
    if encoder is None:
        return replace(bundle, corrections=Corrections(captions, torch.zeros(len(ours), 0).half(), torch.empty(0)))

    def parts_of(*places: Location | None) -> list[Store]:
        return [part for place in dict.fromkeys(places) for part in held_parts(place) if part.model.same_as(encoder)]

    parts, kept = parts_of(*stores), parts_of(run.corrected_images) if run else []
    for part in kept:
        part.forget_damaged()
    rows = stored_rows((one.fingerprint for one in ours), [*kept, *parts])
    rows |= embedded_rows([one for one in ours if one.fingerprint not in rows], encoder, limits)
    if moved := [one.name for one in ours if one.fingerprint not in rows]:
        log.warning(
            f"{count(len(moved), 'corrected image')}, such as {moved[0]}, moved or changed. Those very files will "
            "get their captions, but like images cannot learn from them."
        )
    if run:
        _keep(run, encoder, rows)
    centre = _centre(bundle, parts, encoder, list(rows.values()))
    embeddings = torch.zeros(len(ours), len(centre)).half()
    for embedding, one in zip(embeddings, ours, strict=True):
        if row := rows.get(one.fingerprint):
            embedding.copy_(row.embedding)
    return replace(bundle, corrections=Corrections(captions, embeddings, centre))


def publish(
    run: Run,
    history: History,
    bundle: Bundle,
    stores: Sequence[Location | None],
    encoder: VisionIdentity | None,
    limits: Limits,
) -> Bundle:
    """Writes the model, with what stands in the history. `encoder` is its own, from where the weights are now."""
    if history.events:
        follow_styles(run, history, bundle)
    styles = list(bundle.datastore.style_names)
    standing = history.standing(styles)
    bundle = with_corrections(bundle, standing, stores, encoder, limits, run)
    write_bundle(bundle, run.model)
    for style, number in Counter(one.style for one in standing if one.style not in (styles or [""])).items():
        log.warning(
            f"This model has no style {style}, so it leaves out {count(number, 'correction')}. The run keeps them in "
            f"{history.file}, for the next model that has a style of that name."
        )
    return bundle


def is_behind(run: Run, bundle: Bundle) -> bool:
    """Whether a command was stopped after it changed the history, or while it replaced this model."""
    if interrupted(run.model):
        return True
    if not run.corrections_history.exists():
        return False
    standing = History.read(run.corrections_history).standing(list(bundle.datastore.style_names))
    return list(_for_model(bundle, standing).values()) != list(
        bundle.corrections.captions if bundle.corrections else ()
    )
