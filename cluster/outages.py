"""Waiting for object storage that has stopped answering."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import tenacity

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 300
_PASSING = re.compile(
    r"NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|REQUEST_TIMEOUT|THROTTLING|HTTP status 5\d\d"
    r"|HTTP status 4(?:08|29)|curlCode|Status\((?:UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED)"
)
# The answer to a HEAD request has no body, and so no name for its error.
_THROTTLED = re.compile(r"SLOW_DOWN|THROTTLING|HTTP status (?:429|503)|RESOURCE_EXHAUSTED")


class Outage(Exception):
    """The storage stayed away. It is no OSError, so that nothing takes it for the fault of one file."""


def is_passing(error: BaseException) -> bool:
    """pyarrow raises a plain OSError for everything, and only its text tells."""
    return isinstance(error, OSError) and bool(_PASSING.search(str(error)))


def is_throttled(error: BaseException) -> bool:
    return isinstance(error, OSError) and bool(_THROTTLED.search(str(error)))


def patiently(work: Callable[[], T], where: object, passes: Callable[[BaseException], bool] = is_passing) -> T:
    def tell(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1:
            log.warning(f"{where} does not answer. Trying again for up to {PATIENCE_SECONDS} seconds.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(passes),
        wait=tenacity.wait_random_exponential(max=5),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        before_sleep=tell,
    )
    try:
        return retrying(work)
    except tenacity.RetryError as error:
        cause = " ".join(str(error.last_attempt.exception()).split())
        raise Outage(f"{where} does not answer ({cause}). Run the command again when it does, to continue.") from None
