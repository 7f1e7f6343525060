"""Running jobs on a Ray Data pool of actors."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from uncap.cluster.resources import Workers

Job = TypeVar("Job")
Result = TypeVar("Result")

_ATTEMPTS = 2
_LOADING = -1


@dataclass(frozen=True)
class Fatal:
    """Stands for the result of a job whose worker died each time that it was tried. job: its place in the list."""

    job: int


class _Attempts:
    """Ray Data tries a job again for as long as its worker dies, so the workers count the attempts here."""

    def __init__(self) -> None:
        self._begun: Counter[int] = Counter()

    def begin(self, job: int) -> int:
        self._begun[job] += 1
        return self._begun[job]

    def end(self, job: int) -> None:
        del self._begun[job]


class _Stage:
    """Jobs, results and errors cross Ray Data as opaque bytes, so that they keep their types."""

    def __init__(self, make_worker: Callable[[], Callable[[Any], Any]], attempts: Any, workers: int) -> None:
        self._make_worker, self._attempts, self._workers = make_worker, attempts, workers
        self._worker: Callable[[Any], Any] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"result": [pickle.dumps(self._run(*pickle.loads(job))) for job in batch["job"]]}

    def _run(self, number: int, job: Any) -> Any:
        import ray

        try:
            # Made here and not in __init__, where an error would be reported as a dead actor.
            if self._worker is None:
                if ray.get(self._attempts.begin.remote(_LOADING)) > (_ATTEMPTS + 1) * self._workers:
                    return RuntimeError("the workers keep dying as they load the model. Do they have enough memory?")
                self._worker = self._make_worker()
                self._attempts.end.remote(_LOADING)
            if ray.get(self._attempts.begin.remote(number)) > _ATTEMPTS:
                return Fatal(number)
            result = self._worker(job)
            self._attempts.end.remote(number)
            return result
        except (ValueError, OSError) as error:
            return error


def run_on_actors(
    make_worker: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job], workers: Workers, ordered: bool = False
) -> Iterator[Result | Fatal]:
    """Each job's result as soon as it is done, or in the order of the jobs.

    It is one stage that reads, computes and writes: a read stage in front of it would wait for ever for a CPU
    wherever the actors hold them all.
    """
    import ray.data

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    attempts = ray.remote(_Attempts).options(num_cpus=0, label_selector=here).remote()
    items = [{"job": pickle.dumps(numbered)} for numbered in enumerate(jobs)]
    dataset = ray.data.from_items(items, override_num_blocks=len(jobs))
    dataset.context.execution_options.preserve_order = ordered
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    results = dataset.map_batches(
        _Stage,
        fn_constructor_args=(make_worker, attempts, workers.count),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=workers.count, max_tasks_in_flight_per_actor=2),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for result in map(pickle.loads, batch["result"]):
            if isinstance(result, Exception):
                raise result
            yield result
