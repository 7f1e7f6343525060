"""Reading an object in few requests. Each read of pyarrow's is one, however small."""

import io
from collections.abc import Callable
from typing import Any

_LEAST, _MOST, _GROWTH = 1 << 16, 1 << 26, 16


class ReadAhead(io.RawIOBase):
    """Fetches more at a time for as long as reading moves forwards, so that a look at one place stays cheap."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        """`fetch` takes a number of bytes and where they start."""
        self._fetch, self._size, self._at = fetch, size, 0
        self._start, self._held = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(f"there is no place {at} in a file")
        self._at = at
        return at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        if not 0 <= (skip := self._at - self._start) < len(self._held):
            onwards = _GROWTH * len(self._held)
            wanted = min(max(onwards if 0 <= skip < onwards else _LEAST, len(buffer)), _MOST, self._size - self._at)
            self._start, self._held, skip = self._at, self._fetch(wanted, self._at), 0
        part = memoryview(self._held)[skip : skip + len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)
