"""The Optuna study of a sweep, in SQLite."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import optuna
from optuna.trial import FrozenTrial, TrialState

from uncap.cluster.storage import Location

_INTERRUPTED = "interrupted"


def outcome(trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return f"{trial.value:.4f}"
    if trial.state == TrialState.PRUNED:
        return "stopped early" if trial.value is None else f"stopped early at {trial.value:.4f}"
    return f"failed, because {trial.user_attrs.get('failure', '').rstrip('.')}"


class Study:
    """SQLite needs a local file, so the study is worked on in a temporary one and saved whole after each trial."""

    NAME = "uncap"

    def __init__(self, file: Location, working: Path) -> None:
        self._file, self._working = file, working
        if file.exists():
            working.write_bytes(file.read())
        self.storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(working))}")
        self.optuna = optuna.create_study(
            storage=self.storage, study_name=self.NAME, direction="maximize", load_if_exists=True
        )

    @classmethod
    @contextlib.contextmanager
    def open(cls, file: Location) -> Iterator["Study"]:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with tempfile.TemporaryDirectory(prefix="uncap-study-") as folder:
            study = cls(file, Path(folder) / "study.db")
            try:
                yield study
            finally:
                study.storage.engine.dispose()
                optuna.logging.set_verbosity(verbosity)

    def save(self) -> None:
        with contextlib.closing(sqlite3.connect(self._working)) as connection:
            self._file.write(connection.serialize())

    def retry_interrupted(self) -> None:
        """Queues again the trials that were running when the sweep stopped."""
        for trial in self.optuna.get_trials(states=[TrialState.RUNNING]):
            self.storage.set_trial_user_attr(trial._trial_id, "failure", _INTERRUPTED)
            self.optuna.tell(trial.number, state=TrialState.FAIL)
            self.optuna.enqueue_trial(trial.params)

    def ended(self) -> list[FrozenTrial]:
        """The trials that count: an interrupted one is run again under a new number."""
        trials = self.optuna.get_trials(deepcopy=False)
        return [t for t in trials if t.state.is_finished() and t.user_attrs.get("failure") != _INTERRUPTED]

    def drawn(self) -> list[FrozenTrial]:
        """The trials that had their settings from the sampler, and not from the queue."""
        return [trial for trial in self.optuna.get_trials(deepcopy=False) if "fixed_params" not in trial.system_attrs]
