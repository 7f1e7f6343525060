"""A shop of painted pictures, no two alike, and a run for it: with the planted encoder, and no Ray."""

from types import SimpleNamespace

import torch
from PIL import Image

import uncap
from planted import PAINTS, Planted, picture_of
from world import extracted

THINGS = ("mug", "cap", "bag", "hat")


def painted_shop(folder, monkeypatch, size=24):
    """Picture n is called 00n.png. Its paint is the nth in turn, and its number is in the next channel."""

    def seen(_, pixels):
        levels = (pixels[:, :, 0, 0] - pixels[:, :, 0, 0].amin(dim=1, keepdim=True)).float().sort(dim=1)
        numbers = (255 * levels.values[:, 1] / levels.values[:, 2]).round().int().tolist()
        paints = [[*PAINTS][paint] for paint in levels.indices[:, 2].tolist()]
        return torch.stack([picture_of([paint, THINGS[n % 4]], n) for paint, n in zip(paints, numbers, strict=True)])

    monkeypatch.setattr(Planted, "_extract", seen)
    monkeypatch.setattr("uncap.cluster.connection.Cluster.connect", None)
    monkeypatch.chdir(folder)
    (photos := folder / "photos").mkdir()
    for number in range(size):
        levels = [255, number, 0]
        image = Image.new("RGB", (64, 48), tuple(levels[(n - number) % 3] for n in range(3)))
        image.paste("white", (40, 30, 64, 48))  # Or it would be blank.
        image.save(photos / f"{number:03}.png")
    store = extracted(photos, Planted.identify(), folder / "store").location.uri
    sentences = [f"{start} {paint} {thing}." for start in ("A", "The", "One") for paint in PAINTS for thing in THINGS]
    uncap.train(
        store, {"plain": sentences, "loud": [f"Look, {s}" for s in sentences]}, folder / "run", method="retrieval"
    )
    return SimpleNamespace(
        run=folder / "run", photos=photos, store=store, page=folder / "review.html", sentences=sentences
    )
