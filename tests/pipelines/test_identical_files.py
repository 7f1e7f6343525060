"""Files with the same bytes go through the model once. A worker in this process stands in for Ray's."""

import shutil
import zipfile

import pytest
import torch

from planted import Planted
from uncap.cluster.storage import Location
from uncap.pipelines.extract import copies, stage
from uncap.pipelines.extract.worker import ShardExtractor
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.sources import list_images
from uncap.pipelines.stored.parts import open_or_create
from uncap.pipelines.stored.store import Store
from world import encoded, picture


@pytest.fixture
def extracted(tmp_path, monkeypatch):
    """Brings a store up to date. Gives it, the ids that a worker got, and how many pictures the model saw."""
    given, seen = [], []

    def mean_colours(_, pixels):
        seen.extend(pixels)
        return pixels.mean(dim=(2, 3))

    def run(store, images, *_):
        worker = ShardExtractor(store.location, store.model, "fp32", Limits())
        for start in range(0, len(images), 2):
            stage._take_in(store, worker(images[start : start + 2]))
        given.extend(image.id for image in images)

    def update(source):
        given.clear(), seen.clear()
        images = list_images(Location.of(source), Limits()).images
        store = open_or_create(Location.of(tmp_path / "store"), Planted.identify())
        stage.bring_up_to_date(store, images, images, None, Limits(), "fp32")
        return Store.open(store.location), list(given), len(seen)

    monkeypatch.setattr(Planted, "_extract", mean_colours)
    monkeypatch.setattr(stage, "_run", run)
    return update


@pytest.fixture
def folder(tmp_path):
    """Bitmaps, so that all have one size: a, c and e are one picture, and b and d are others."""
    (tmp_path / "in").mkdir()
    for name, seed in zip("abcde", (0, 1, 0, 2, 0), strict=True):
        picture(seed).save(tmp_path / "in" / f"{name}.bmp")
    return tmp_path / "in"


def pictures_in(store):
    """For each row, the name of the first that has its embedding."""
    rows = list(store.rows())
    return "".join(next(one.id[0] for one in rows if torch.equal(one.embedding, row.embedding)) for row in rows)


def test_copies_get_rows_of_their_own_without_reaching_a_worker(extracted, folder):
    store, given, seen = extracted(folder)
    assert given == ["a.bmp", "b.bmp", "d.bmp"] and seen == 3 and pictures_in(store) == "abada"
    assert all(source.endswith(f"in/{name}") for name, source in store.sources().items())
    assert extracted(folder)[1:] == ([], 0)


def test_a_renamed_file_takes_its_row_from_the_store(extracted, folder):
    extracted(folder)
    (folder / "b.bmp").rename(folder / "f.bmp")
    store, given, _ = extracted(folder)
    assert not given and pictures_in(store) == "abadab"


def test_a_copy_of_what_another_file_used_to_hold_does_not_get_its_new_row(extracted, folder):
    before = next(extracted(folder)[0].rows(["b.bmp"])).embedding
    shutil.copy(folder / "b.bmp", folder / "f.bmp")
    (folder / "b.bmp").write_bytes(encoded(picture(9, (64, 96)), "PNG"))
    store, *_ = extracted(folder)
    assert pictures_in(store) == "abadaf" and torch.equal(next(store.rows(["f.bmp"])).embedding, before)


def test_each_copy_of_a_broken_file_is_in_the_ledger(extracted, folder):
    for name in "xy":
        (folder / f"{name}.jpg").write_text("<html>Not found</html>")
    store, given, _ = extracted(folder)
    assert "y.jpg" not in given and all("web page" in store.ledger[f"{name}.jpg"].reason for name in "xy")


@pytest.mark.parametrize("where", ["archive", "large folder"])
def test_a_worker_finds_the_copies_that_were_not_looked_for(where, extracted, folder, monkeypatch):
    with zipfile.ZipFile(archive := folder.with_suffix(".zip"), "w") as written:
        for file in folder.iterdir():
            written.write(file, file.name)
    if where == "large folder":
        monkeypatch.setattr(copies, "_MOST_READ", 1000)
    store, given, seen = extracted(archive if where == "archive" else folder)
    assert len(given) == 5 and seen == 3 and pictures_in(store) == "abada"
