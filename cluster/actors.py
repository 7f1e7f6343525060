"""Running jobs on a Ray Data pool of actors."""

import logging
import pickle
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from uncap.cluster.outages import Outage
from uncap.cluster.resources import Workers, await_room

log = logging.getLogger(__name__)

Job = TypeVar("Job")
Result = TypeVar("Result")

_ATTEMPTS = 2
_ERRORS_A_WORKER = 32
_FRUITLESS_ROUNDS = 4
_LOADING = -1


@dataclass(frozen=True)
class Fatal:
    """Stands for the result of a job whose worker died each time that it was tried. job: its place in the list."""

    job: int


class _Attempts:
    """Only a worker knows which of the jobs that it was sent it had begun, so the workers count the attempts here."""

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
        jobs = map(pickle.loads, batch["job"])
        return {"result": [pickle.dumps((number, self._run(number, job))) for number, job in jobs]}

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
        except (ValueError, OSError, Outage) as error:
            return error
        except Exception:  # Any other kind may not survive pickling.
            return RuntimeError(traceback.format_exc())


def _round(stage: tuple[Any, ...], jobs: dict[int, Any], workers: Workers, ordered: bool) -> Iterator[tuple[int, Any]]:
    """One stage reads, computes and writes: a read stage would wait for ever for a CPU that the actors hold.

    A worker that dies is replaced, and its jobs are left out. If Ray were to restart it instead, they would wait for
    ever wherever its node has gone for good.
    """
    import ray.data

    size, names = min(workers.count, len(jobs)), list[str]()

    def named() -> dict[str, str]:
        names.append(f"uncap-{uuid.uuid4().hex}")
        return {"name": names[-1]}

    dataset = ray.data.from_items([{"job": pickle.dumps(job)} for job in jobs.items()], override_num_blocks=len(jobs))
    dataset.context.execution_options.preserve_order = ordered
    # With no limit, Ray Data would ask for ever for a result that was lost halfway through being handed over.
    dataset.context.max_errored_blocks = _ERRORS_A_WORKER * size
    dataset.context.max_consecutive_actor_init_deaths = size - 1
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    results = dataset.map_batches(
        _Stage,
        fn_constructor_args=stage,
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=2),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
        max_restarts=0,
        ray_remote_args_fn=named,
    )
    try:
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(pickle.loads, batch["result"])
    except (ray.exceptions.RayError, ray.data.exceptions.ExecutionTimeoutError) as error:
        if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error.cause, ray.exceptions.RayError):
            raise
        log.debug(error)
    # A pool that ends in an error keeps its actors, and the next round's CPUs, until Python collects its garbage.
    for name in names:
        with suppress(ValueError):  # It has gone already.
            ray.kill(ray.get_actor(name))


def run_on_actors(
    make_worker: Callable[[], Callable[[Job], Result]],
    jobs: Sequence[Job],
    workers: Workers,
    wait: float,
    ordered: bool = False,
) -> Iterator[Result | Fatal]:
    """Each job's result as soon as it is done, or in the order of the jobs. `wait` is the seconds to wait for room."""
    import ray

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    attempts = ray.remote(_Attempts).options(num_cpus=0, label_selector=here).remote()
    left, early, told, fruitless = dict(enumerate(jobs)), {}, 0, 0
    while left:
        if (fruitless := fruitless + 1) > _FRUITLESS_ROUNDS:
            raise RuntimeError("the workers keep dying. Do they have enough memory?")
        await_room(replace(workers, count=1), wait)
        for number, result in _round((make_worker, attempts, workers.count), left, workers, ordered):
            if isinstance(result, Exception):
                raise result
            del left[number]
            early[number if ordered else told], fruitless = result, 0
            while told in early:
                yield early.pop(told)
                told += 1
        if left:
            log.warning("A worker was lost. Its work goes to another.")
