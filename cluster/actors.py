"""Running jobs on a Ray Data pool of actors."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from uncap.cluster.resources import Workers

Job = TypeVar("Job")
Result = TypeVar("Result")

# Ray retries for ever by default, which one image that kills its worker would turn into a loop.
_RETRIES = 3


class _Stage:
    """Jobs, results and errors cross Ray Data as opaque bytes, so that they keep their types."""

    def __init__(self, make_worker: Callable[[], Callable[[Any], Any]]) -> None:
        self._make_worker = make_worker
        self._worker: Callable[[Any], Any] | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"result": [pickle.dumps(self._run(pickle.loads(job))) for job in batch["job"]]}

    def _run(self, job: Any) -> Any:
        try:
            # Made here and not in __init__, where an error would be reported as a dead actor.
            self._worker = self._worker or self._make_worker()
            return self._worker(job)
        except (ValueError, OSError) as error:
            return error


def run_on_actors(
    make_worker: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job], workers: Workers
) -> Iterator[Result]:
    """Each job's result as soon as it is done, in any order.

    It is one stage that reads, computes and writes: a read stage in front of it would wait for ever for a CPU
    wherever the actors hold them all.
    """
    import ray.data

    dataset = ray.data.from_items([{"job": pickle.dumps(job)} for job in jobs], override_num_blocks=len(jobs))
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    results = dataset.map_batches(
        _Stage,
        fn_constructor_args=(make_worker,),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=workers.count, max_tasks_in_flight_per_actor=2),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
        max_restarts=_RETRIES,
        max_task_retries=_RETRIES,
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for result in map(pickle.loads, batch["result"]):
            if isinstance(result, Exception):
                raise result
            yield result
