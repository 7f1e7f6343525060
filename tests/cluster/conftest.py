import os
import re
from types import SimpleNamespace

import pytest

from sites import ENVIRONMENT, S3, open_network
from world import picture


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    open_network()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if re.search("proxy|^AWS_", name, re.IGNORECASE)]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with S3(tmp_path_factory.mktemp("s3")) as server:
            yield server


@pytest.fixture(scope="session")
def photos(s3, world, tmp_path_factory):
    """Enough pictures, and large enough, that a fault finds their extraction under way. One is broken."""
    folder = tmp_path_factory.mktemp("photos")
    for number in range(320):
        picture(number).resize((1200, 900)).save(folder / f"{number:03}.jpg")
    (folder / "empty.jpg").touch()
    s3.upload(world.sentences, "sentences.txt")
    return SimpleNamespace(local=folder, remote=s3.upload(folder, "photos"), names=[f.name for f in folder.iterdir()])
