"""Running jobs on a Ray Data pool of actors."""

import logging
import pickle
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeVar

from uncap.cluster.connection import Cluster
from uncap.cluster.gpus import claim_gpus
from uncap.cluster.outages import Outage
from uncap.cluster.preflight import check_new_nodes
from uncap.cluster.private_ray import autoscales
from uncap.cluster.resources import Workers, await_room, live_nodes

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

    def __init__(self, make_worker: Callable[[], Callable[[Any], Any]], attempts: Any, workers: Workers) -> None:
        self._make_worker, self._attempts, self._workers = make_worker, attempts, workers
        self._worker: Callable[[Any], Any] | None = None

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[bytes]]]:
        import ray

        node = ray.get_runtime_context().get_node_id()
        for number, job in pickle.loads(batch["jobs"][0]):
            yield {"result": [pickle.dumps((number, node, self._run(number, job)))]}

    def _run(self, number: int, job: Any) -> Any:
        import ray

        try:
            # Made here and not in __init__, where an error would be reported as a dead actor.
            if self._worker is None:
                loading = ray.get(self._attempts.begin.remote(_LOADING))
                if loading > (_ATTEMPTS + 1) * max(self._workers.count, self._workers.fitting(live_nodes())):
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


def _round(
    stage: tuple[Any, ...], groups: list[Any], workers: Workers, ordered: bool
) -> Iterator[tuple[int, str, Any]]:
    """One stage reads, computes and writes: a read stage would wait for ever for a CPU that the actors hold.

    A worker that dies is replaced, and its jobs are left out. If Ray were to restart it instead, they would wait for
    ever wherever its node has gone for good.
    """
    import ray.data

    size, names = min(workers.count, len(groups)), list[str]()
    # Ray Data asks for nodes while the workers are kept busy. Workers that fill the live ones can be added to only so.
    most = len(groups) if autoscales() and workers.count >= workers.fitting(live_nodes()) else size

    def named() -> dict[str, str]:
        names.append(f"uncap-{uuid.uuid4().hex}")
        return {"name": names[-1]}

    dataset = ray.data.from_items([{"jobs": pickle.dumps(jobs)} for jobs in groups], override_num_blocks=len(groups))
    dataset.context.target_max_block_size = 1  # Each result leaves its worker at once.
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
        compute=ray.data.ActorPoolStrategy(min_size=size, max_size=most, max_tasks_in_flight_per_actor=2),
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
    cluster: Cluster | None = None,
    groups: Sequence[int] | None = None,
) -> Iterator[Result | Fatal]:
    """Each job's result as soon as it is done, or in the order of the jobs. `wait` is the seconds to wait for room.

    cluster: if it is given, nothing is taken from a node that joins it until that has passed `check_nodes`.
    groups:  a number for each job. Neighbours with one number go to one worker.
    """
    import ray

    def start() -> Callable[[Job], Result]:
        claim_gpus()
        return make_worker()

    def admit() -> None:
        if cluster:
            check_new_nodes(cluster)

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    attempts = ray.remote(_Attempts).options(num_cpus=0, label_selector=here).remote()
    left, early, told, fruitless, nodes = dict(enumerate(jobs)), {}, 0, 0, set()
    while left:
        if (fruitless := fruitless + 1) > _FRUITLESS_ROUNDS:
            raise RuntimeError("the workers keep dying. Do they have enough memory?")
        await_room(replace(workers, count=1), wait)
        admit()
        grouped = [list(group) for _, group in groupby(left.items(), lambda job: groups[job[0]] if groups else job[0])]
        for number, node, result in _round((start, attempts, workers), grouped, workers, ordered):
            if node not in nodes:
                nodes.add(node)
                admit()
            if isinstance(result, Exception):
                raise result
            del left[number]
            early[number if ordered else told], fruitless = result, 0
            while told in early:
                yield early.pop(told)
                told += 1
        if left:
            log.warning("A worker was lost. Its work goes to another.")
