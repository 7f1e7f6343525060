"""What every route does once it has its images, whatever its protocol."""

import asyncio
import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from pydantic import ValidationError

from uncap.models.vision.images import UnreadableImage, decode, opened
from uncap.serve.bodies import Upload
from uncap.serve.config import ServeSettings
from uncap.serve.guards import Admission, Refusal
from uncap.serve.schemas import Options, Result

log = logging.getLogger("ray.serve")

_PREVIEW = (1280, 1280)


class Models(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    async def caption(self, name: str, image: bytes, options: Options) -> Result: ...

    async def ready(self) -> bool: ...


class Metrics:
    def __init__(self, admission: Admission) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("uncap_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.images = Counter("uncap_images", "Images answered.", ["model", "status"], registry=registry)
        buckets = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
        self.seconds = Histogram("uncap_request_seconds", "Latency.", ["route"], buckets=buckets, registry=registry)
        Gauge("uncap_images_waiting", "Images in progress.", registry=registry).set_function(lambda: admission.images)


class Service:
    def __init__(self, models: Models, settings: ServeSettings) -> None:
        self.models, self.config, self.limits = models, settings.serve, settings.limits
        self.admission = Admission(self.config)
        self.metrics = Metrics(self.admission)
        self._previewing = asyncio.Lock()  # A decoded image is far larger than its file.

    def options(self, given: Mapping[str, Any]) -> Options:
        try:
            options = Options.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise Refusal(400, f"{'.'.join(map(str, first['loc']))[:80]}: {first['msg']}.") from None
        for name, most in (("beams", self.config.max_beams), ("max_words", self.config.max_words)):
            if (getattr(options, name) or 0) > most:
                raise Refusal(400, f"{name} may be {most} at most.")
        return options if self.config.regions else options.model_copy(update={"regions": False})

    def model_called(self, name: str | None) -> str:
        """A service with one model answers to any name, so that a client needs only its address changed."""
        names = self.models.names
        if name is None or len(names) == 1:
            return names[0]
        if name not in names:
            raise Refusal(404, f"There is no model called {name[:80]}. Choose from: {', '.join(names)}.")
        return name

    async def caption(self, uploads: Sequence[Upload], options: Options) -> list[Result]:
        name = self.model_called(options.model)
        with self.admission.holding(len(uploads)):
            try:
                async with asyncio.timeout(self.config.timeout_seconds), asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._one(name, upload.data, options)) for upload in uploads]
            except (TimeoutError, ExceptionGroup) as error:
                causes = error.exceptions if isinstance(error, ExceptionGroup) else [error]
                log.warning(f"A request failed with {type(causes[0]).__name__}.")
                raise Refusal(503, "The model did not answer; it may be restarting. Try again.") from error
        results = [t.result().model_copy(update={"name": u.name}) for t, u in zip(tasks, uploads, strict=True)]
        for result in results:
            self.metrics.images.labels(name, result.status).inc()
        return results

    async def preview(self, image: bytes) -> bytes:
        def shrink() -> bytes:
            picture, small = decode(image, self.limits.megapixels, self.limits.bands), io.BytesIO()
            picture.thumbnail(_PREVIEW)
            picture.save(small, "JPEG", quality=85)
            return small.getvalue()

        try:
            async with self._previewing:
                return await asyncio.to_thread(shrink)
        except UnreadableImage as error:
            raise Refusal(400, f"The image cannot be shown: {error}.") from None

    def _check_header(self, image: bytes) -> None:
        with opened(image, self.limits.megapixels, self.limits.bands):
            pass

    async def _one(self, name: str, image: bytes, options: Options) -> Result:
        try:
            # What its header gives away is refused here, without a wait for the detector.
            await asyncio.to_thread(self._check_header, image)
        except UnreadableImage as error:
            return Result(status="unreadable", reason=str(error))
        return await self.models.caption(name, image, options)
