"""The three deployments. Each only places a stage on Ray Serve; torch is imported by those that need it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

import ray
from fastapi import FastAPI
from ray import serve

from uncap.cluster.gpus import claim_gpus
from uncap.cluster.private_ray import keep_replica_on_loopback, require_loopback
from uncap.pipelines.caption.hub import model_at
from uncap.serve.config import Arguments
from uncap.serve.guards import Gate, is_loopback
from uncap.serve.schemas import Declined, Extracted, Options, Result, Wanted
from uncap.serve.service import Service
from uncap.serve.web import create_app

Stage = TypeVar("Stage", bound=Callable[[Any], list[Any]])
Bundles = Mapping[str, tuple[str, list[dict[str, Any]]]]


class _Replica:
    """In a cluster on loopback, a replica that listens anywhere else fails its first health check."""

    def __init__(self) -> None:
        self._unchecked = is_loopback(ray.util.get_node_ip_address())
        if self._unchecked:
            keep_replica_on_loopback()

    def check_health(self) -> None:
        if self._unchecked:
            require_loopback()
            self._unchecked = False


class _Batched(Generic[Stage]):
    """A stage on a thread of its own, which keeps one team of torch's threads warm."""

    def __init__(self, make: Callable[[], Stage], threads: int, batch: int) -> None:
        from uncap.models.core.threads import use_threads

        thread = ThreadPoolExecutor(1, initializer=use_threads, initargs=(threads,))
        self.stage = thread.submit(make).result()

        async def run(items: list[Any]) -> list[Any]:
            return await asyncio.wrap_future(thread.submit(self.stage, items))

        # Nobody waits for a batch to fill: it is whatever came in while the last one ran.
        self.run: Callable[[Any], Awaitable[Any]] = serve.batch(max_batch_size=batch, batch_wait_timeout_s=0)(run)


class Captioner(_Replica):
    """`bundles` holds each model's place and vision models, by its name."""

    async def __init__(self, bundles: Bundles, batch: int, reload_seconds: float | None) -> None:  # type: ignore[misc]
        from uncap.models.core.devices import best_device
        from uncap.models.vision.base import VisionIdentity
        from uncap.serve.stages import CaptionerStage

        super().__init__()
        claim_gpus()
        self._captioners: dict[str, _Batched[CaptionerStage]] = {}
        for name, (place, vision) in bundles.items():
            make = partial(CaptionerStage, model_at(place), [VisionIdentity(**one) for one in vision], best_device())
            self._captioners[name] = _Batched(make, 1, batch)
        if reload_seconds and bundles:
            self._watching = asyncio.create_task(self._watch(reload_seconds))

    async def _watch(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            for captioner in self._captioners.values():
                await asyncio.to_thread(captioner.stage.reload)

    async def caption(self, name: str, extracted: Extracted, options: Options) -> Result | Declined:
        result: Result | Declined = await self._captioners[name].run((extracted, options))
        return result

    async def styles(self, name: str) -> list[str]:
        return self._captioners[name].stage.styles


class Vision(Captioner):
    """It writes the captions of its `bundles` itself, which spares their requests a hop."""

    async def __init__(  # type: ignore[misc]
        self,
        identities: list[dict[str, Any]],
        usual: list[Wanted],
        bundles: Bundles,
        arguments: Arguments,
        threads: int,
    ) -> None:
        from uncap.models.core.devices import best_device
        from uncap.models.vision.base import VisionIdentity
        from uncap.serve.stages import VisionStage

        models, config = [VisionIdentity(**identity) for identity in identities], arguments.settings.serve
        await super().__init__(bundles, 4 * config.batch, config.reload_seconds)
        make = partial(VisionStage, models, usual, arguments.precision, arguments.settings.limits, best_device())
        self._vision = _Batched(make, threads, config.batch)

    async def extract(self, name: str, image: bytes, wanted: Wanted, options: Options) -> Extracted | Result | Declined:
        """The caption, if the model of this name is here."""
        extracted: Extracted | Result = await self._vision.run((image, wanted))
        if isinstance(extracted, Extracted) and name in self._captioners:
            return await self.caption(name, extracted, options)
        return extracted


class _Handles:
    def __init__(self, vision: Any, captioners: Mapping[str, Any], wanted: Mapping[str, Wanted]) -> None:
        self._vision, self._captioners, self._wanted, self.names = vision, captioners, wanted, list(wanted)
        self._application = serve.get_replica_context().app_name

    async def caption(self, name: str, image: bytes, options: Options) -> Result | Declined:
        wanted = self._wanted[name] if options.regions else Wanted(self._wanted[name].models)
        outcome = await self._vision.extract.remote(name, image, wanted, options)
        if isinstance(outcome, Extracted):
            outcome = await self._captioners[name].caption.remote(name, outcome, options)
        result: Result | Declined = outcome
        return result

    async def styles(self, name: str) -> list[str]:
        """Asked each time, since a bundle may be replaced."""
        return list(await self._captioners.get(name, self._vision).styles.remote(name))

    async def ready(self) -> bool:
        """A replica is running only once its constructor has loaded and warmed its model."""
        application = (await asyncio.to_thread(serve.status)).applications.get(self._application)
        return bool(application) and all(d.replica_states.get("RUNNING") for d in application.deployments.values())


@serve.ingress()
class Ingress(_Replica):
    def __init__(
        self,
        vision: Any,
        captioners: Mapping[str, Any],
        wanted: Mapping[str, Wanted],
        without_detector: Collection[str],
        arguments: Arguments,
        gate: Gate,
    ) -> None:
        super().__init__()
        self._service = Service(_Handles(vision, captioners, wanted), arguments.settings, without_detector)
        self._gate = gate

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service, self._gate)

    async def drain(self) -> None:
        """Refuses new work, and returns once the rest has been answered."""
        self._service.admission.draining = True
        while self._service.admission.requests:
            await asyncio.sleep(0.05)
