import json

import pytest

import uncap
from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.pipelines.formats.labels import read_image_labels
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.stored.bundles import read_bundle
from world import SCENES, SMALL

EXPECTED = {"a.jpg": ["dog", "tennis ball"], "b.jpg": ["cat"]}


def read(tmp_path, content):
    (tmp_path / "labels").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_image_labels(Location.of(tmp_path / "labels"), Limits()).images


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg\tDogs, tennis ball\nb.jpg\tcat\n",
        "a.jpg,dog,tennis ball\r\nb.jpg,cat,\r\n",
        'My tags,\nimage,tags\na.jpg,"dog, tennis ball"\nb.jpg,cat\n',
        "filename;label\na.jpg;dog\na.jpg;tennis ball\nb.jpg;cat\n".encode("utf-16"),
        'id,Tags,filename,status\n1,"dog\ntennis ball",a.jpg,checked\n2,cat,b.jpg,checked\n',
        "image,tags\na.jpg,dog,tennis ball\nb.jpg,cat\n",
        json.dumps(EXPECTED),
    ],
)
def test_a_tag_file_is_read_as_people_save_it(content, tmp_path):
    assert read(tmp_path, content) == EXPECTED


def test_the_publishers_files_are_read(shared):
    objects, related, boxed = (
        read_image_labels(Location.of(shared / name), Limits()).images
        for name in ("visual_genome/objects.json", "visual_genome/relationships.json", "coco/dev.instances.json")
    )
    assert {"tree", "sidewalk"} <= set(objects["1"]) and {"on", "shade", "man"} <= set(related["1"])
    assert len(boxed) == 325 and any("person" in labels for labels in boxed.values())


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no labels"), ("[1, 2]", "no known form"), ("a.jpg\tA dog runs along the beach today.", "--pairs")],
)
def test_what_holds_no_tags_is_refused(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_labels_of_other_images_are_refused_before_any_work(world, tmp_path):
    read(tmp_path, "elsewhere.jpg,dog")
    with pytest.raises(InputError, match="labels none of the training images"):
        uncap.train(world.store.location.uri, world.sentences, tmp_path / "run", labels=tmp_path / "labels")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_trained_extractor_teaches_what_the_detector_cannot_see(world, tmp_path):
    """The world's detector scores no colour by itself; its features show them."""
    read(tmp_path, "".join(f"{n:04}.jpg,{','.join(scene)}\n" for n, scene in enumerate(SCENES)))
    settings = SMALL | {"extractor.learning_rate": 0.1, "pairing.concepts": 4, "pairing.added": 0}
    inputs = (world.store.location.uri, world.sentences, tmp_path / "run")
    bundle = read_bundle(
        Location.of(uncap.train(*inputs, method="sre-fine", labels=tmp_path / "labels", settings=settings))
    )
    assert world.named(bundle, 1) >= 0.9 and world.named(bundle, 0) >= 0.6 > world.named(world.train("sre-fine"), 0)
    assert "trained on the labels of labels" in (tmp_path / "run" / "model" / "README.md").read_text()
