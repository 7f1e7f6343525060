"""The run folder: what was trained, on what, and with what result."""

import json
import platform
import re
import tempfile
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from uncap.cluster.storage import Location
from uncap.models.bundle import MANIFEST
from uncap.models.core.config import digest, flatten
from uncap.models.core.errors import InputError
from uncap.models.core.versions import StoredFormat
from uncap.models.methods import Recipe, make_recipe

FORMAT = StoredFormat("run folder", 1)
CONFIG, METRICS, REPORT, TERMS = "config.yaml", "metrics.jsonl", "report.html", "terms.tsv"


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("uncap", "ray", "torch", "transformers", "pyarrow"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:  # Shipped with a job, and so never installed.
            found[package] = "unknown"
    return found


def run_key(recipe: Recipe, inputs: dict[str, Any]) -> str:
    """`inputs` maps each input to its source and its hash. Only the hash counts, so inputs may move."""
    return digest(recipe.model_dump(), {name: facts["hash"] for name, facts in inputs.items()})


@dataclass(frozen=True)
class Run:
    location: Location

    @property
    def store(self) -> Location:
        return self.location / "store"

    @property
    def model(self) -> Location:
        return self.location / "model"

    @property
    def checkpoints(self) -> Location:
        return self.location / "checkpoints"

    def _working(self) -> list[str]:
        """Each run's working files lie under its key."""
        return list(self.checkpoints.children()) if self.checkpoints.is_folder() else []

    def config(self) -> dict[str, Any] | None:
        file = self.location / CONFIG
        if not file.exists():
            return None
        try:
            document = yaml.safe_load(file.read())
        except yaml.YAMLError as error:
            raise InputError(f"{file} is damaged. Restore it, or choose another --out.") from error
        FORMAT.check(document, self.location)
        return dict(document)

    def check(self, recipe: Recipe, inputs: dict[str, Any], overwrite: bool, store: Location) -> None:
        """Refuses a folder that holds something else, or an older run that differs in these inputs or settings."""
        older = self.config() if self.location.is_folder() else None
        if older is None:
            ours = {"store", "checkpoints"} | ({store.name} if store.parent == self.location else set())
            # Before a run is known to be possible, its working files are all that is there.
            keys = all(re.fullmatch("[0-9a-f]{16}", name) for name in self._working())
            ours -= set() if keys else {"checkpoints"}
            if self.location.exists() and (not self.location.is_folder() or self.location.children().keys() - ours):
                raise InputError(f"{self.location} is there already, and is not a run. Name a new or empty folder.")
            return
        before, now = flatten(make_recipe(older["settings"]).model_dump()), flatten(recipe.model_dump())
        changes = [f"{key} was {before.get(key)}, not {now[key]}" for key in now if before.get(key) != now[key]]
        changes += [
            f"the {name} differ" for name, facts in inputs.items() if older["inputs"][name]["hash"] != facts["hash"]
        ]
        if changes and not overwrite:
            raise InputError(
                f"{self.location} holds another run: {'; '.join(changes[:3])}.\n"
                f"Choose another --out (--store {store} reuses the regions), or replace the run with --overwrite."
            )

    def begin(self, recipe: Recipe, inputs: dict[str, Any]) -> None:
        """An older run's model stays until the new one replaces it."""
        older, key = self.config(), run_key(recipe, inputs)
        if older and older["key"] == key:
            return
        for stale in (METRICS, REPORT, "tensorboard"):
            (self.location / stale).delete()
        for name in self._working():
            if name != key:
                (self.checkpoints / name).delete()
        document = FORMAT.header | {
            "key": key,
            "settings": recipe.model_dump(mode="json"),
            "inputs": inputs,
            "versions": versions(),
        }
        (self.location / CONFIG).write(yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode())

    def finished(self) -> bool:
        config, manifest = self.config(), self.model / MANIFEST
        return bool(config and manifest.exists() and json.loads(manifest.read())["facts"]["run"] == config["key"])

    def history(self) -> list[dict[str, float]]:
        file = self.location / METRICS
        return [json.loads(line) for line in file.read().splitlines()] if file.exists() else []

    def write_history(self, history: list[dict[str, float]]) -> None:
        """Each epoch's losses, whole every time, so that a resumed run has no epoch twice."""
        from tensorboardX import FileWriter, summary

        (self.location / METRICS).write("".join(json.dumps(row) + "\n" for row in history).encode())
        with tempfile.TemporaryDirectory() as folder:
            writer = FileWriter(folder)
            for row in history:
                for name in row.keys() - {"epoch", "step"}:
                    writer.add_summary(summary.scalar(name, row[name]), int(row["step"]))
            writer.close()
            events = next(Path(folder).iterdir()).read_bytes()
        (self.location / "tensorboard" / "events.out.tfevents.uncap").write(events)
