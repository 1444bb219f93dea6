"""The judge's handle on one launch of ranks: it gives orders, keeps the clock, and notices every way of failing."""

import json
import os
import select
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.errors import RunFailure
from harness.ranks import blame, futex
from harness.ranks.budget import Budget
from harness.ranks.channel import Channel, Message, ProtocolError, RankFiles, channel_pair, memory_file
from harness.ranks.launch import Launcher
from harness.ranks.output import Output
from harness.ranks.placement import Placement
from harness.ranks.watch import INSPECT_SECONDS, Watch
from harness.report import Verdict

_TICK_SECONDS = futex.TICK_SECONDS
_GRACE_SECONDS = 0.15
_LAST_WORDS_SECONDS = 0.6
_START_SECONDS, _STOP_SECONDS = 300, 20


@dataclass
class Rank:
    channel: Channel
    tensors: int
    finish: futex.Word
    output: Output
    stacks: int


@dataclass
class Evidence:
    """What is known of each rank while the judge waits."""

    replies: dict[int, Message] = field(default_factory=dict)
    failures: dict[int, Message] = field(default_factory=dict)
    exits: dict[int, int] = field(default_factory=dict)
    hung_up: set[int] = field(default_factory=set)


class Group:
    def __init__(self, launcher: Launcher, world_size: int, build_budget: Budget) -> None:
        self.world_size = world_size
        self.ranks: list[Rank] = []
        self._launcher = launcher
        self._build_budget = build_budget
        self._placement = Placement.choose(world_size, sorted(os.sched_getaffinity(0)))
        self._evidence = Evidence()
        self.released_ns = 0

    def spawn(self, files: dict[str, str], device: str, preload: list[str], wrapper: list[str]) -> None:
        release, countdown = futex.new_page("release"), futex.new_page("countdown")
        self._release = futex.Word(release, writable=True)
        self._countdown = futex.Word(countdown, writable=True)
        futex.forbid_new_writers(release)
        descriptors = [memory_file("sources", json.dumps(files).encode())]
        handed_over = [*descriptors, release, countdown]
        for _ in range(self.world_size):
            channel, socket = channel_pair()
            finish = futex.new_page("finish")
            word = futex.Word(finish, writable=False)
            rank = Rank(channel, memory_file("tensors"), word, Output(), memory_file("stacks"))
            self.ranks.append(rank)
            descriptors += RankFiles(
                release, countdown, socket, rank.tensors, finish, rank.output.descriptor, rank.stacks
            )
            handed_over += [socket, finish]
        placement = self._placement
        order = {"do": "spawn", "device": device, "world_size": self.world_size, "spin": placement.spin}
        order |= {"cores": placement.rank_cores, "threads": placement.threads_per_rank, "preload": preload}
        self._launcher.channel.send(order | {"wrapper": wrapper}, descriptors)
        for descriptor in handed_over:
            os.close(descriptor)
        self._await_launcher("spawned", _START_SECONDS)
        self._launcher.has_spawned = True
        self.watch = Watch(self._launcher, [rank.output for rank in self.ranks])

    def ask(self, order: str, budget: Budget, arguments: list[Message] | None = None) -> list[Message]:
        """Gives every rank the order, each with its own arguments, and returns their replies."""
        self.watch.between_orders()
        return self._ask(order, budget, dict(enumerate(arguments or [{}] * self.world_size)))

    def run(self, budget: Budget) -> int:
        """Releases the staged call. Returns the nanoseconds until the last rank had finished it."""
        release, countdown, spin = self._release, self._countdown, self._placement.spin
        ticket = release.cell[0] + 1
        cells = [rank.finish.cell for rank in self.ranks]
        sleepers = [countdown.sleeper(left or 1, for_a_tick=True) for left in range(self.world_size + 1)]
        end = 0

        def all_finished() -> bool:
            nonlocal end
            until = time.monotonic() + _TICK_SECONDS
            for cell in cells:
                while cell[0] != ticket:
                    if time.monotonic() > until:
                        self._listen(0)
                        return False
                    if not spin:
                        sleepers[min(countdown.cell[0], len(cells))]()
            end = time.perf_counter_ns()
            return True

        with self._placement.judge_pinned():
            countdown.cell[0] = self.world_size
            self._ask("run", budget, {rank: {"ticket": ticket} for rank in range(self.world_size)})
            start = time.perf_counter_ns()
            release.cell[0] = ticket
            if not spin:
                release.wake_all()
            self._wait(all_finished, lambda: self._finished(ticket), budget)
        self._announce(ticket + 1)
        self.released_ns = start
        return end - start

    def run_without(self, held: int, seconds: float, budget: Budget) -> set[int]:
        """Like `run`, but one rank is released only after a while. Returns the ranks that finished meanwhile."""
        ticket = self._release.cell[0] + 1
        self._ask("run", budget, {rank: {"ticket": ticket} for rank in range(self.world_size) if rank != held})
        self._announce(ticket)
        time.sleep(seconds)
        early = self._finished(ticket) - {held}
        self._ask("run", budget, {held: {"ticket": ticket}})

        def all_finished() -> bool:
            self._listen(_TICK_SECONDS / 25)
            return len(self._finished(ticket)) == self.world_size

        self._wait(all_finished, lambda: self._finished(ticket), budget)
        self._announce(ticket + 1)
        return early

    def dismiss(self, seconds: float) -> None:
        """Lets the ranks end by themselves, within that time."""
        for rank in self.ranks:
            rank.channel.send({"do": "leave"})
        until = time.monotonic() + seconds
        while len(self._evidence.exits) < self.world_size and time.monotonic() < until:
            self._listen(_TICK_SECONDS)

    def stop(self) -> None:
        """Ends the ranks, and leaves the launcher ready for the next launch."""
        if self._launcher.has_spawned:
            self._launcher.channel.send({"do": "stop"})
            self._await_launcher("stopped", _STOP_SECONDS)

    def close(self) -> None:
        if self.ranks:
            self._release.close()
            self._countdown.close()
        for rank in self.ranks:
            rank.finish.close()
            rank.channel.close()
            for descriptor in (rank.tensors, rank.output.descriptor, rank.stacks):
                os.close(descriptor)
        self.ranks = []

    def _ask(self, order: str, budget: Budget, arguments: dict[int, Message]) -> list[Message]:
        replies = self._evidence.replies
        replies.clear()
        for rank, own in arguments.items():
            self.ranks[rank].channel.send({"do": order, **own})

        def all_replied() -> bool:
            self._listen(_TICK_SECONDS if arguments else 0)
            return replies.keys() >= arguments.keys() and not self._has_trouble()

        self._wait(all_replied, lambda: set(replies), budget)
        return [replies[rank] for rank in arguments]

    def _announce(self, ticket: int) -> None:
        self._release.cell[0] = ticket
        self._release.wake_all()

    def _finished(self, ticket: int) -> set[int]:
        return {number for number, rank in enumerate(self.ranks) if rank.finish.cell[0] == ticket}

    def _wait(self, is_done: Callable[[], bool], finished: Callable[[], set[int]], budget: Budget) -> None:
        charged_until = time.monotonic()
        while not is_done():
            if self._has_trouble():
                raise self._failure(finished)
            if (waited := time.monotonic() - charged_until) < INSPECT_SECONDS:
                continue
            charged_until += waited
            payer = self._build_budget if self.watch.inspect() else budget
            payer.spent += waited
            if payer.left < 0:
                raise self._timeout(payer, finished())
        budget.spent += time.monotonic() - charged_until

    def _timeout(self, budget: Budget, finished: set[int]) -> RunFailure:
        dumps = self._stacks(dump=True)
        until = time.monotonic() + _LAST_WORDS_SECONDS
        while time.monotonic() < until:
            self._listen(_TICK_SECONDS)
        return blame.for_timeout(budget, self.world_size, finished, dumps, self._evidence.failures)

    def _has_trouble(self) -> bool:
        return bool(self._evidence.failures or self._evidence.exits or self._evidence.hung_up)

    def _listen(self, seconds: float) -> None:
        evidence = self._evidence
        senders = {rank.channel.fileno(): n for n, rank in enumerate(self.ranks) if n not in evidence.hung_up}
        poll = select.poll()
        for descriptor in (self._launcher.channel.fileno(), *senders):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(seconds * 1000):
            if descriptor not in senders:
                self._hear_launcher()
                continue
            number = senders[descriptor]
            try:
                message = self.ranks[number].channel.receive()
            except ProtocolError as error:
                raise blame.for_tampering(number, error) from None
            if message is None:
                evidence.hung_up.add(number)
            else:
                (evidence.failures if "failed" in message else evidence.replies)[number] = message

    def _hear_launcher(self) -> Message:
        message = self._launcher.channel.receive()
        if message is None:
            raise RunFailure(Verdict.FAULT, "the launcher of the ranks ended", detail=self._launcher.log())
        if "exit" in message:
            self._evidence.exits[message["rank"]] = message["exit"]
        return message

    def _await_launcher(self, word: str, seconds: float) -> None:
        poll = select.poll()
        poll.register(self._launcher.channel, select.POLLIN)
        while poll.poll(seconds * 1000):
            if word in self._hear_launcher():
                return
        raise RunFailure(Verdict.FAULT, "the launcher of the ranks does not answer", detail=self._launcher.log())

    def _failure(self, finished: Callable[[], set[int]]) -> RunFailure:
        """An echo can arrive before its cause, so listen a little longer before blaming anyone."""
        evidence = self._evidence
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _GRACE_SECONDS or (
            evidence.hung_up - evidence.exits.keys() and waited < 3
        ):
            self._listen(_TICK_SECONDS / 5)
        # A full disk shows first as an error in the submission.
        self.watch.inspect()
        if evidence.exits:
            return blame.for_exits(evidence.exits, self.world_size, self._stacks(dump=False))
        if evidence.hung_up:
            return RunFailure(Verdict.CRASH, "closed its channel to the judge", rank=min(evidence.hung_up))
        return blame.for_failures(evidence.failures, self.world_size, finished(), lambda: self._stacks(dump=True))

    def _stacks(self, dump: bool) -> list[str]:
        if dump:
            self._launcher.channel.send({"do": "dump_stacks"})
            until = time.monotonic() + 1
            while time.monotonic() < until and not all(os.fstat(rank.stacks).st_size for rank in self.ranks):
                time.sleep(_TICK_SECONDS / 5)
            time.sleep(_TICK_SECONDS)
        return [os.pread(rank.stacks, 64 << 10, 0).decode(errors="replace") for rank in self.ranks]
