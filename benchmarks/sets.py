"""The data sets that the benchmarks run on."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

import uncap
from uncap.cluster.storage import Location
from uncap.models.core.config import digest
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

    def extraction(self, role: str) -> dict[str, Any]:
        """The settings that a store is extracted with. The test images may have a precision of their own."""
        precision = self.facts.get("test_precision" if role == "test" else "precision", self.facts.get("precision"))
        detector = {"name": self.facts.get("detector", "owlvit"), "size": self.facts.get("size", 512)}
        return {"detector": detector, "precision": precision or "auto"}

    def place(self, role: str) -> Path:
        return self.work / "stores" / f"{Path(self.facts[role]).name}-{digest(self.facts[role], self.extraction(role))}"

    def extract(self) -> None:
        for role in ("images", "test"):
            asked = self.extraction(role)
            name, size = asked["detector"].values()
            uncap.extract(
                self.path(role),
                self.place(role),
                detector=name,
                precision=asked["precision"],
                settings={"detector.size": size},
            )

    def store(self, role: str) -> Store:
        return Store.open(Location.of(self.place(role)))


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
