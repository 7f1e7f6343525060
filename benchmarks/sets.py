"""The data sets that the benchmarks run on."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

import uncap
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
from uncap.models.vision.base import Role
from uncap.pipelines.stored.parts import Parts
from uncap.pipelines.stored.store import Store


@dataclass(frozen=True)
class DataSet:
    root: Path
    work: Path
    facts: dict[str, Any]

    def file(self, role: str) -> Location | None:
        return Location.of(self.root / self.facts[role]) if self.facts.get(role) else None

    def path(self, role: str) -> Path:
        return self.root / str(self.facts[role])

    @property
    def language(self) -> str:
        return str(self.facts.get("language", "en"))

    def extraction(self, side: str, role: Role) -> dict[str, Any]:
        """The options that a store is extracted with. The test images may have a precision of their own."""
        precision = self.facts.get("test_precision" if side == "test" else "precision", self.facts.get("precision"))
        options = {"for_method": "retrieval", "encoder": self.facts.get("encoder")}
        if role == "detector":
            detector = {
                "detector.name": self.facts.get("detector", "owlvit"),
                "detector.size": self.facts.get("size", 512),
            }
            options = {"for_method": "object-centric", "settings": detector}
        return options | {"precision": precision or "auto"}

    def place(self, side: str, role: Role) -> Path:
        """`side` is "images" or "test"."""
        key = digest(self.facts[side], self.extraction(side, role))
        return self.work / "stores" / f"{self.facts[side].replace('/', '-')}-{role}-{key}"

    def extract(self, role: Role) -> None:
        for side in ("images", "test"):
            uncap.extract(self.path(side), self.place(side, role), **self.extraction(side, role))

    def require(self, role: Role) -> None:
        """Extracts only if a store is missing, which spares reading them all."""
        if not all((self.place(side, role) / "manifest.json").exists() for side in ("images", "test")):
            self.extract(role)

    def parts(self, side: str, *roles: Role) -> Parts:
        stores = [Store.open(Location.of(self.place(side, role))) for role in roles]
        return Parts.of(stores[0].location, *stores)


def parser_with_sets(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--root", type=Path, required=True, help="the folder that the sets' paths start at")
    parser.add_argument("--work", type=Path, required=True, help="where stores, models and results are kept")
    parser.add_argument("--sets", type=Path, default=Path(__file__).with_name("sets.yaml"))
    return parser


def read_sets(arguments: argparse.Namespace) -> dict[str, DataSet]:
    listed = yaml.safe_load(arguments.sets.read_text())
    return {
        name: DataSet(arguments.root.absolute(), arguments.work.absolute(), facts) for name, facts in listed.items()
    }
