"""Lets the programs of a Triton grid overlap, which the interpreter runs strictly one after another."""

import collections
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

_LONGEST_SLEEP = 0.01
# Most waits are for another rank, and end without any help from this grid.
_POLLS_BEFORE_OVERLAP = 8


class Programs:
    """One program runs at a time. One that waits hands over to the next, which gets a thread of its own."""

    def __init__(self, ids: Iterable[Any], enter: Callable[[Any], None], body: Callable[[], None]) -> None:
        self._unstarted = collections.deque(ids)
        self._enter = enter
        self._body = body
        self._waiting: collections.deque[threading.Semaphore] = collections.deque()
        self._helpers: list[threading.Thread] = []
        self._current: Any = None
        self._polls = 0
        self._error: BaseException | None = None

    def run(self) -> None:
        self._serve()
        for helper in self._helpers:
            helper.join()
        if self._error:
            raise self._error

    def wait(self) -> None:
        """Called by the running program when it finds that nothing has changed."""
        self._polls += 1
        own, turn = self._current, threading.Semaphore(0)
        if self._unstarted and self._polls > _POLLS_BEFORE_OVERLAP:
            self._waiting.append(turn)
            self._helpers.append(threading.Thread(target=self._serve, daemon=True))
            self._helpers[-1].start()
        else:
            time.sleep(min(_LONGEST_SLEEP, 0.0005 * self._polls) / (1 + len(self._waiting)))
            self._waiting.append(turn)
            self._waiting.popleft().release()
        turn.acquire()
        if self._error:
            raise self._error
        self._switch_to(own)

    def _serve(self) -> None:
        try:
            while self._unstarted:
                self._switch_to(self._unstarted.popleft())
                self._body()
                self._polls = 0
        except BaseException as error:  # noqa: BLE001 - raised again by `run`, in the launching thread
            self._error = self._error or error
            self._unstarted.clear()
        if self._waiting:
            self._waiting.popleft().release()

    def _switch_to(self, program: Any) -> None:
        self._current = program
        self._enter(program)
