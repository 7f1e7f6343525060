"""Runs gcp-storage-emulator, with a thread for each client. By itself it serves one at a time, and pyarrow keeps a
download open while it asks for something else.
"""

import functools
import http.server
import inspect
import sys
import threading

from gcp_storage_emulator.__main__ import main
from gcp_storage_emulator.storage import Storage

LOCK = threading.RLock()


def locked(method):
    @functools.wraps(method)
    def call(*arguments, **options):
        with LOCK:
            return method(*arguments, **options)

    return call


if __name__ == "__main__":
    for name, method in vars(Storage).copy().items():
        if inspect.isfunction(method):
            setattr(Storage, name, locked(method))
    http.server.ThreadingHTTPServer.request_queue_size = 128
    http.server.HTTPServer = http.server.ThreadingHTTPServer
    main(sys.argv[1:])
