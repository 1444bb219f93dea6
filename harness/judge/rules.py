"""Loads a problem's `judge.py`, and refuses impossible cases with it."""

import contextlib
import hashlib
import importlib
import sys
import types
from collections.abc import Iterator, Sequence
from typing import cast

from harness.catalog.cases import Case
from harness.catalog.problems import Problem
from harness.devices import Machine, host
from harness.errors import InputError
from harness.judge.contract import Rules
from harness.judge.oracle import ReferenceRules

_GIB = 2**30
_OUTPUT_ALLOWANCE_BYTES = 64 << 20


@contextlib.contextmanager
def open_rules(problem: Problem, device: str) -> Iterator[Rules]:
    if problem.has_judge:
        yield load_rules(problem)
    else:
        with contextlib.closing(ReferenceRules(problem, device)) as rules:
            yield cast(Rules, rules)


def load_rules(problem: Problem) -> Rules:
    """The folder around the problem acts as a package, so that problems can share code through relative imports."""
    parent = problem.folder.parent
    around = f"moe_arena_problems_{hashlib.sha256(bytes(parent)).hexdigest()[:8]}"
    own = f"{around}.{problem.name.replace('.', '_')}"
    for name, folder in ((around, parent), (own, problem.folder)):
        sys.modules.setdefault(name, types.ModuleType(name)).__path__ = [str(folder)]
    source = problem.folder / "judge.py"
    try:
        module = importlib.import_module(f"{own}.judge")
    except Exception as error:  # noqa: BLE001 - the file is its author's input to us
        raise InputError(f"{source}: cannot be loaded: {type(error).__name__}: {error}") from None
    if missing := [name for name in ("Judge", "validate", "memory_needed") if not hasattr(module, name)]:
        raise InputError(f"{source}: defines no {', '.join(missing)}")
    return cast(Rules, module)


def validate(case: Case, rules: Rules) -> None:
    try:
        rules.validate(case.spec)
    except ValueError as error:
        raise InputError(f"{case.place}: {error}") from None


def max_output_bytes(case: Case, rules: Rules) -> int:
    """What one rank may hand back from a call. Where the need is unknown, only the machine sets a limit."""
    needed = rules.memory_needed(case.spec) or host.available_memory() // (4 * case.world_size)
    return needed + _OUTPUT_ALLOWANCE_BYTES


def refuse_impossible(cases: Sequence[Case], rules: Rules, machine: Machine, entries: int) -> None:
    for case in cases:
        validate(case, rules)
        needed = rules.memory_needed(case.spec) * entries * max(1, case.burst // 4)
        on_device = machine.memory_for_ranks(case.world_size)
        for where, available in (("this machine", host.available_memory()), ("its GPUs", on_device)):
            if available is not None and needed > available:
                raise InputError(
                    f"{case.place}: {case.name} needs about {needed / _GIB:,.1f} GiB of memory, "
                    f"but only {available / _GIB:,.1f} GiB is available on {where}"
                )
