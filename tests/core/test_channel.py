"""The socket between the supervisor and a worker."""

import json
import socket
import threading

import pytest

from gpudoctor.worker.channel import Channel


@pytest.mark.parametrize("size", [10, 2**20])
@pytest.mark.parametrize("is_told", [True, False])
def test_a_word_to_finish_that_came_with_the_request_is_not_lost(size, is_told):
    supervisor, worker = socket.socketpair()
    request = {"job": "x" * size}
    sender = threading.Thread(target=supervisor.sendall, args=[json.dumps(request).encode() + b"\n" * (1 + is_told)])
    with supervisor, worker:
        sender.start()
        channel = Channel(worker, [])
        assert channel.read_request() == request
        sender.join()
        assert channel.told_to_finish(0) is is_told
