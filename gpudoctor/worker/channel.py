"""A worker's end of its socket: one request comes in, and events go out as JSON lines."""

from __future__ import annotations

import json
import select
import socket
import threading
import time
from typing import Any

_MAX_TEXT, _MAX_FRAMES = 8000, 200
_CHUNK_BYTES = 2**16


class Channel:
    """`fds` are the further descriptors that the supervisor handed to this job."""

    def __init__(self, events: socket.socket, fds: list[int]) -> None:
        self.fds = fds
        self._events = events
        self._lock = threading.Lock()

    def read_request(self) -> dict[str, Any]:
        """Reads no further than its line's end, as the word to finish may already be waiting behind it."""
        request = b""
        while not request.endswith(b"\n") and (waiting := self._events.recv(_CHUNK_BYTES, socket.MSG_PEEK)):
            request += self._events.recv(waiting.find(b"\n") + 1 or len(waiting))
        return json.loads(request)

    def send(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, **fields}, allow_nan=False).encode() + b"\n"
        with self._lock:
            self._events.sendall(line)

    def send_exception(self, exception: BaseException) -> None:
        import traceback

        text = f"{type(exception).__name__}: {exception}"
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(exception.__traceback__)]
        self.send("raised", text=text[:_MAX_TEXT], frames=frames[:_MAX_FRAMES])

    def ask_to_be_killed(self) -> None:
        """To the server, this looks like the supervisor hanging up."""
        self._events.shutdown(socket.SHUT_RD)
        time.sleep(1)

    def told_to_finish(self, wait: float) -> bool:
        poller = select.poll()
        poller.register(self._events, select.POLLIN)
        return bool(poller.poll(wait * 1000))
