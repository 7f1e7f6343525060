import os
import re
from types import SimpleNamespace

import pytest

from sites import ENVIRONMENT, open_network
from stores import S3, Gcs
from world import picture


@pytest.fixture(scope="session")
def network():
    open_network()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if re.search("proxy|^AWS_|^GOOGLE_", name, re.IGNORECASE)]:
            patch.delenv(name)
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        yield patch


@pytest.fixture(scope="session")
def s3(network, tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs(network, tmp_path_factory):
    with Gcs(tmp_path_factory.mktemp("gcs")) as server:
        network.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(server.account))
        yield server


@pytest.fixture(scope="session")
def photos(s3, world, tmp_path_factory):
    """Enough pictures for eight shards. One is broken."""
    folder = tmp_path_factory.mktemp("photos")
    for number in range(127):
        picture(number).save(folder / f"{number:03}.jpg")
    (folder / "empty.jpg").touch()
    s3.upload(world.sentences, "sentences.txt")
    return SimpleNamespace(local=folder, remote=s3.upload(folder, "photos"), names=[f.name for f in folder.iterdir()])
