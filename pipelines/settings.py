"""Gathering a command's settings from a YAML file, from options and from key=value overrides."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import yaml
from pydantic import Field

from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.core.config import Config, configure, flatten, keys_of, refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.detected.detectors.base import DetectorConfig
from uncap.models.detected.detectors.table import back_end
from uncap.models.encoders.base import EncoderConfig
from uncap.models.methods import (
    Recipe,
    defaults_for,
    known_settings,
    make_recipe,
    method_called,
    refuse_unread,
    without_unread,
)
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import read_text
from uncap.pipelines.stored.migrations import RUN, is_stored_recipe, stored_recipe

TRAINING_SECTIONS = tuple(Recipe.model_fields)


class SweepConfig(Config):
    sampler: Literal["tpe", "random"] = "tpe"
    """How Optuna chooses the next trial."""
    from_default: bool = True
    """Whether the first trial takes the method's own settings."""
    early_stopping: bool = True
    """Whether ASHA stops the worse trials after a quarter and after half of their training."""
    held_out: float = Field(default=0.15, gt=0, le=0.5)
    """Without real captions, the share of the images (up to 500) and sentences (up to 20,000) that judge trials."""
    cpus: int = Field(default=1, ge=1)
    """CPUs for each trial that has one worker."""
    gpus: float = Field(default=0.25, ge=0, le=1)
    """Its share of a GPU, where there are GPUs."""


class ClusterConfig(Config):
    gpus: float | None = Field(default=None, ge=0, le=1)
    """Each worker's share of a GPU; by default a whole one if there are any. 0 keeps to the CPUs."""
    wait_seconds: float = Field(default=1800, gt=0)
    """How long a stage waits for a busy or growing cluster to have room, or for a node to answer."""

    def at(self, address: str | None) -> Cluster:
        return Cluster(address, self.gpus, self.wait_seconds)


class CommandSettings(Config):
    """The settings that are no part of a recipe."""

    detector: DetectorConfig = DetectorConfig()
    encoder: EncoderConfig = EncoderConfig()
    limits: Limits = Limits()
    cluster: ClusterConfig = ClusterConfig()
    sweep: SweepConfig = SweepConfig()


@dataclass(frozen=True)
class Settings:
    detector: DetectorConfig
    encoder: EncoderConfig
    limits: Limits
    cluster: ClusterConfig
    sweep: SweepConfig
    chosen: Mapping[str, Any]
    """The recipe's settings that the user named, or that their preset did."""
    given: frozenset[str]
    """All the settings that the user named."""

    @property
    def recipe(self) -> Recipe:
        return _provisional(self.chosen)

    def choosing(self, more: Mapping[str, Any]) -> "Settings":
        return replace(self, chosen={**self.chosen, **more})


def _provisional(chosen: Mapping[str, Any], preset: str | None = None) -> Recipe:
    """The inputs may yet decide for matching by terms. Until then, the settings for that are set aside."""
    own = set(keys_of(type(defaults_for(chosen))))
    return make_recipe({key: value for key, value in chosen.items() if key in own}, preset)


def _in_recipe(key: str) -> bool:
    return key.partition(".")[0] not in CommandSettings.model_fields


def _upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """A whole recipe, as any release stored it, in today's settings. Other settings stay as they are."""
    if not is_stored_recipe(settings):
        return settings
    recipe = stored_recipe({key: value for key, value in settings.items() if _in_recipe(key)})
    others = {key: value for key, value in settings.items() if not _in_recipe(key)}
    return flatten(recipe.model_dump(mode="json")) | others


def parse_yaml(file: Location) -> Any:
    try:
        return yaml.safe_load(read_text(file, Limits())) or {}
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file} is not valid YAML ({cause}). Mend it there.") from None


def read_yaml(file: Location) -> dict[str, Any]:
    """A file of settings, a run's config.yaml, or a sweep's best.yaml."""
    document = parse_yaml(file)
    try:
        if RUN.describes(document):
            return _upgraded(flatten(RUN.read(document, file)["settings"]))
        return _upgraded(flatten(document))
    except (AttributeError, KeyError, RecursionError):
        raise InputError(f"{file} does not map settings to values. Write lines such as `seed: 1`.") from None


def restrict(overrides: Mapping[str, Any] | None, command: str, sections: Iterable[str]) -> dict[str, Any]:
    """Refuses an override that the command would silently pass over."""
    flat, sections = flatten(overrides or {}), tuple(sections)
    known = [*keys_of(CommandSettings), *known_settings()]
    for key in flat:
        if key not in known:
            raise refuse_unknown("setting", key, known)
        if not any(key == section or key.startswith(f"{section}.") for section in sections):
            raise InputError(f"the setting {key} has no effect on {command}. It takes: {', '.join(sections)}.")
    return flat


def gather(
    command: str,
    sections: Iterable[str],
    config: Location | None,
    overrides: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    preset: str | None = None,
) -> Settings:
    """Overrides win over options, those over the file, and that over the preset.

    One file may serve every command, so it may hold sections that this one does not use. They are still checked.
    """
    stored = read_yaml(config) if config else {}
    given = {key: value for key, value in options.items() if value is not None}
    restrict(given | flatten(overrides or {}), command, (*sections, "method"))
    given |= _upgraded(flatten(overrides or {}))
    try:
        restrict(stored, command, (*CommandSettings.model_fields, *TRAINING_SECTIONS))
    except InputError as error:
        raise InputError(f"{config}: {error}") from None
    if is_stored_recipe(stored):  # The user did not write these, and may have chosen another method since.
        stored = {key: stored[key] for key in without_unread(stored | given) if key in stored}
    values = stored | given
    inputs = configure(CommandSettings, {key: value for key, value in values.items() if not _in_recipe(key)})
    back_end(inputs.detector.name)
    chosen = {key: value for key, value in values.items() if _in_recipe(key)}
    defaults = defaults_for(chosen)
    method = method_called(defaults.method)
    refuse_unread(defaults, (key for key in chosen if key not in method.settings))
    _provisional(chosen, preset)
    chosen = flatten(method.presets[preset] if preset else {}) | chosen
    return Settings(
        inputs.detector, inputs.encoder, inputs.limits, inputs.cluster, inputs.sweep, chosen, frozenset(values)
    )
