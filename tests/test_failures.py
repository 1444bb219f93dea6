"""Each way for a submission to fail gives the right verdict, the right rank, and the author's own line."""

import re

import pytest
from support import assert_passed, case, kernel, run

CRASHES = {
    "exception": ("if rank == 5: 1 / 0", "ZeroDivisionError: division by zero", True),
    "segfault": ("if rank == 5: ctypes.string_at(0)", "was killed by SIGSEGV", True),
    "sys.exit": ("if rank == 5: sys.exit(0)", "exited early with sys.exit(0)", True),
    "os._exit": ("if rank == 5: os._exit(0)", "exited early with code 0", False),
}


@pytest.mark.parametrize(("statement", "words", "has_line"), CRASHES.values(), ids=CRASHES)
def test_a_crash_on_one_rank(write, statement, words, has_line):
    entry = write(kernel(before=statement), "my kernél.py")
    report = run(entry)
    assert (report.verdict, report.rank, report.cases[0].verdict) == ("crash", 5, "crash")
    assert report.message.startswith("rank 5, case E=8") and words in report.message
    assert (f'File "{entry}", line 9, in custom_kernel' in report.detail) == has_line
    assert "harness" not in report.detail and "peer" not in report.detail


@pytest.mark.parametrize("statement", ["time.sleep(1000)", "while True: pass"])
def test_a_hang_is_blamed_on_the_rank_that_hangs(write, statement):
    entry = write(kernel(before=f"if rank == 6:\n    {statement}"))
    report = run(entry, timeout=5)
    assert (report.verdict, report.rank) == ("timeout", 6)
    assert "within the 5 s allowed for a case" in report.message and f'"{entry}", line 10' in report.detail


def test_a_rank_that_skips_a_collective_is_named(write):
    report = run(write(kernel(before="if rank == 2: return rank_data.x")), timeout=4)
    assert (report.verdict, report.rank) == ("timeout", 2)
    assert "left ranks 0, 1, 3, 4, 5, 6, 7 waiting" in report.message


def test_importing_is_not_charged_to_the_case(write):
    assert_passed(run(write(kernel(top="time.sleep(5)")), case(world_size=2), timeout=4))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import torch\ndef custom_kernel(data:\n", r"on import: SyntaxError at .*entry\.py:2"),
        ("def kernel(data): pass", "on import: the submission defines no `custom_kernel`"),
        ("import no_such_module", "on import: ModuleNotFoundError.*the same on every rank"),
        ("def custom_kernel(): pass", "TypeError: custom_kernel.. takes 0"),
    ],
    ids=["syntax", "missing", "import", "signature"],
)
def test_a_file_that_cannot_be_called(write, source, words):
    report = run(write(source), case(world_size=2))
    assert report.verdict == "crash" and re.search(words, report.message)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("out = out[:, 1:]", r"has shape \(\d+, 63\), expected \(\d+, 64\)"),
        ("out = out.float()", "has dtype torch.float32, expected torch.float16"),
        ("out = None", "is None, not a tensor"),
        ("out = out.numpy()", "is ndarray, not a tensor"),
        ("out = out[:1, :1].expand(1 << 20, 1 << 20)", "far larger than the answer"),
        ("out[0, 3] += 1", r"token 0 \(experts \[\d, \d\]\), column 3: expected -?\d.*, got -?\d"),
    ],
    ids=["shape", "dtype", "none", "numpy", "huge", "value"],
)
def test_a_wrong_result_on_one_rank(write, statement, words):
    report = run(write(kernel(after=f"if rank == 1: {statement}")), case(world_size=2))
    assert (report.verdict, report.rank) == ("wrong", 1) and re.search(words, report.message)


def test_nonsense_on_the_channel_is_not_our_fault(write):
    nonsense = "import gc; [c._socket.send(b'\\x80') for c in gc.get_objects() if type(c).__name__ == 'Channel']"
    report = run(write(kernel(before=nonsense)), case(world_size=1))
    assert report.verdict == "invalid" and "tampered with its channel" in report.message
