"""The command line. Results go to standard output and everything else to standard error."""

import errno
import gc
import logging
import os
import signal
import sys

from uncap.cli.commands import app
from uncap.cluster.connection import Cluster

log = logging.getLogger("uncap")


class _Terminal(logging.Handler):
    """Looks up sys.stderr for each message, since a progress bar replaces it to keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def _is_bad_input(error: Exception) -> bool:
    from uncap.cluster.errors import Unavailable
    from uncap.models.core.errors import InputError

    return isinstance(error, InputError | Unavailable)


def run(arguments: list[str]) -> int:
    """Runs a command and returns its exit status."""
    handler, level = _Terminal(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="uncap")
    except SystemExit as ending:
        if ending.code == 130:
            log.info("Stopped. Run the same command again to continue.")
        return int(ending.code or 0)
    except Exception as error:
        verbose = log.isEnabledFor(logging.DEBUG)
        if _is_bad_input(error):
            log.error(error, exc_info=verbose)
            return 2
        # An error from a worker holds its whole traceback, which ends with the cause.
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1].strip()
        if any(os.strerror(number) in cause for number in (errno.ENOSPC, errno.EDQUOT)):
            cause += "\nMake room, and run the same command again to continue."
        elif isinstance(error, MemoryError) or "MemoryError" in cause:
            cause = "the machine ran out of memory. Free some, and run the same command again to continue."
        elif not verbose:
            cause += "\nAdd --verbose for the details."
        log.error(cause, exc_info=verbose)
        return 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0


def main() -> None:
    gc.set_threshold(100_000)  # At Python's 700, a seventh of the imports' time goes on collecting garbage.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    Cluster.owns_terminal = True
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    terminated = False

    def stop(*_: object) -> None:
        """As Ctrl-C does, and once, so that a second signal does not cut the tidying short."""
        nonlocal terminated
        if not terminated:
            terminated = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    status = run(sys.argv[1:])
    gc.freeze()  # Or Python walks all of torch's objects several times as it ends.
    sys.exit(128 + signal.SIGTERM if terminated and status else status)
