"""Triton on the emulated GPU: the language, launches, and where a kernel goes wrong."""

import re
from pathlib import Path

import pytest
from support import ROOT, assert_passed, case, command, invoke, kernel, run

ONE, TWO = case(world_size=1), case(world_size=2)
HABITS = ["polls_past_the_caches", "relaunches_a_compiled_kernel", "times_itself_with_triton"]


def entry(write, statement, options=""):
    """The statement is on line 7, and only the last rank launches it."""
    top = f"import triton, triton.language as tl\n@triton.jit\ndef probe(words):\n    {statement}"
    launch = "words = torch.zeros(128, dtype=torch.int32, device='cuda')\n"
    return write(kernel(top=top, before=f"{launch}if rank == world_size - 1: probe[(1,)](words, {options})"))


@pytest.mark.slow
@pytest.mark.triton
def test_the_language_and_the_ways_to_launch():
    assert_passed(run(ROOT / "tests/emulated/triton_language", ONE))


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("name", HABITS)
def test_an_entry_runs_as_it_is(name, sandbox):
    assert_passed(run(ROOT / f"tests/habits/{name}.py", TWO, sandbox=sandbox))


@pytest.mark.slow
def test_compile_gives_every_rank_the_compiled_kernel():
    done = invoke("compile", ROOT / "tests/habits/relaunches_a_compiled_kernel.py", "--case", TWO)
    assert done.returncode == 0 and "scale" in done.stdout, done.stdout


FAULTS = {
    "overrun": ("tl.store(words + 1 + tl.arange(0, 128), 1)", "crash", r"\(at byte 512 of 512\) in kernel probe"),
    "refused by Triton": ("tl.store(words + tl.arange(0, 3), 1)", "crash", "the build failed: .*power of 2"),
    "assertion": ("tl.device_assert(tl.load(words) > 0, 'is set')", "crash", "failed assertion `is set` in kernel"),
    "assembly": (
        "tl.inline_asm_elementwise('v_accvgpr_read_b32 $0, a0', '=v', [], tl.int32, is_pure=False, pack=1)",
        "unsupported",
        "`v_accvgpr_read_b32` in kernel probe",
    ),
    "device library": (
        "tl.store(words, tl.extra.libdevice.erfinv(tl.load(words) * 0.5))",
        "unsupported",
        "`__ocml_erfinv_f32` in kernel probe",
    ),
}


@pytest.mark.parametrize(("statement", "verdict", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_names_the_rank_the_kernel_and_the_line(write, statement, verdict, words):
    report = run(entry(write, statement, "debug=True"), TWO)
    assert (report.verdict, report.rank) == (verdict, 1), report.message
    assert re.search(words, report.message) and "entry.py:7" in report.message


@pytest.mark.slow
def test_a_fault_has_its_line_although_the_kernel_was_first_built_as_a_library(write):
    source = "import triton, triton.language as tl\n@triton.jit\ndef probe(words):\n    tl.device_assert(tl.load(words) == 71)\n"
    launch = "probe[(1,)](torch.zeros(1, dtype=torch.int32, device='cuda'), debug=True)"
    library = Path(write(source, "library/probes.py")).parent
    from_outside = kernel(
        top=f"import triton\nsys.path.insert(0, '{library}')\nfrom probes import probe", before=launch
    )
    assert "in kernel probe" in run(write(from_outside), ONE, device="emulated").message
    write(source, "own/probes.py")
    own = Path(write(kernel(top="from probes import probe", before=launch), "own/submission.py")).parent
    assert "probes.py:4" in run(own, ONE, device="emulated").message


LIBRARY = """
import importlib.util

assert importlib.util.find_spec("triton")
import triton.language as tl
from triton import jit


@jit
def count_up(words):
    tl.store(words + tl.arange(0, 4), tl.arange(0, 4))
"""


@pytest.mark.slow
@pytest.mark.triton
def test_a_library_brings_triton_although_the_entry_never_names_it(write):
    library = Path(write(LIBRARY, "library/counting.py")).parent
    launch = """
    from counting import count_up
    words = torch.zeros(4, dtype=torch.int32, device="cuda")
    count_up[(1,)](words)
    assert words.tolist() == [0, 1, 2, 3]
    """
    # In a process of its own, since a warm launcher may have imported Triton for another test.
    done = command("test", write(kernel(top=f"sys.path.insert(0, '{library}')", before=launch)), "--case", TWO)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_prints_reach_the_report_though_the_interpreter_is_asked_for(write, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    report = run(entry(write, "tl.device_print('seen', tl.load(words + tl.arange(0, 2)) - 7)"), ONE)
    assert_passed(report)
    assert "pid (0, 0, 0) idx (1) seen: -7\n" in report.output["0"]
