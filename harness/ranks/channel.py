"""What joins the judge to the launcher and to each rank: JSON messages, and files that exist only in memory.

Nothing has a name in a file system, so nothing is left behind however a run ends.
"""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

Message = dict[str, Any]
MAX_MESSAGE_BYTES = 128 << 10
_MAX_DESCRIPTORS = 64


class ProtocolError(Exception):
    """The other side sent something that the harness never sends."""


class RankFiles(NamedTuple):
    """One rank's descriptors. It shares the first two: one that it cannot write, one that only wakes the judge."""

    release: int
    countdown: int
    socket: int
    tensors: int
    finish: int
    output: int
    stacks: int


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> bool:
        """False if the other side is gone, or has stopped reading."""
        try:
            if descriptors:
                socket.send_fds(self._socket, [json.dumps(message).encode()], descriptors)
            else:
                self._socket.send(json.dumps(message).encode(), socket.MSG_DONTWAIT)
        except (ConnectionError, BlockingIOError):
            return False
        return True

    def receive(self) -> Message | None:
        """None once the other side is gone."""
        try:
            return _parse(self._socket.recv(MAX_MESSAGE_BYTES))
        except ConnectionError:
            return None

    def receive_with_descriptors(self) -> tuple[Message | None, list[int]]:
        try:
            raw, descriptors, _, _ = socket.recv_fds(self._socket, MAX_MESSAGE_BYTES, _MAX_DESCRIPTORS)
        except ConnectionError:
            return None, []
        return _parse(raw), descriptors

    def close(self) -> None:
        self._socket.close()


def channel_pair() -> tuple[Channel, int]:
    """Our end, and the descriptor of the other."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return Channel(ours.detach()), theirs.detach()


def memory_file(name: str, content: bytes = b"") -> int:
    descriptor = os.memfd_create(f"moe-arena-{name}")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return descriptor


def _parse(raw: bytes) -> Message | None:
    if not raw:
        return None
    try:
        message = json.loads(raw)
    except (ValueError, RecursionError):
        raise ProtocolError("a message that is not JSON") from None
    if not isinstance(message, dict):
        raise ProtocolError("a message that is not an object")
    return message
