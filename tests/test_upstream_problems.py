"""Problem folders in GPU MODE's layout, judged by their own reference on ranks of its own."""

import contextlib
import shutil
import statistics

import pytest
from launchers import evaluate
from support import ROOT, assert_passed, command, run

from harness.errors import InputError
from harness.judge import oracle
from harness.judge.request import Request, make_plan
from harness.ranks.launch import Launcher
from harness.report import Mode

UPSTREAM = ROOT / "tests/problems/upstream"
RING, STATS = str(UPSTREAM / "ring_shift"), str(UPSTREAM / "row_stats")
PAIR = "world_size: 2; rows: 2; has_bias: true; seed: 1"
SHIFT = """
import torch, torch.distributed as dist

def custom_kernel(data):
    batch, bias, device = data
    assert batch.rows.device == device
    print(batch.seed, bias is None)
    rows = [torch.empty_like(batch.rows) for _ in range(dist.get_world_size())]
    dist.all_gather(rows, batch.rows)
    out = rows[dist.get_rank() - 1] + (0 if bias is None else bias)
    return out
"""
ROW_STATS = """
def custom_kernel(data):
    given, sums = data
    matrix = given["matrix"]
    assert list(matrix.shape) == given["shape"].tolist() and matrix.stride(0) == 1
    assert given["first_row"].data_ptr() == matrix.data_ptr() and not given["shape"].is_cuda
    return sums.copy_(matrix.sum(1)), matrix.amax(1)
"""


@pytest.fixture(scope="module", autouse=True)
def one_launcher_for_the_references():
    """Each run in this process forks its reference's ranks from it, and leaves it open."""
    with contextlib.closing(Launcher()) as launcher, pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "close", lambda: None)
        patch.setattr(oracle, "Launcher", lambda: launcher)
        yield


def changed(tmp_path, problem, file, old, new):
    folder = shutil.copytree(UPSTREAM, tmp_path / "their problems é") / problem
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    return str(folder)


def test_a_multi_gpu_folder_runs_and_the_report_says_what_is_weaker(write):
    report = run(write(SHIFT), suite="tests", problem=RING)
    assert_passed(report)
    assert [case.spec["has_bias"] for case in report.cases] == [False, True] and report.problem_version == 0
    calls = report.output["0"].splitlines()
    assert (calls[0], calls[3]) == ("5 True", "6 False") and len(set(calls)) == 6
    assert any("communicate" in caveat for caveat in report.caveats)


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_a_single_gpu_folder_keeps_strides_aliases_and_host_tensors(write, device):
    report = run(write(ROW_STATS), suite="tests", problem=STATS, device=device)
    assert_passed(report)
    assert report.hardware.key == "CPUx1"


@pytest.mark.slow
def test_wrong_answers_are_wrong_and_the_right_one_beside_them_passes(write):
    endings = {
        "out + dist.get_rank()": "rank 1, case world_size=2 rows=2 has_bias=True: the problem's check says: values differ",
        "out[0] if dist.get_rank() else out": "rank 1, case world_size=2 rows=2 has_bias=True: the problem's check says: not a matrix",
        "None": "cannot take this result: AttributeError",
        "batch": "returned a Batch",
        "out": "passed",
    }
    entries = [write(SHIFT.replace("return out", f"return {e}"), f"entry{n}.py") for n, e in enumerate(endings)]
    reports = evaluate(Request(submissions=entries, problem=RING, cases=[PAIR], device="cpu"))
    assert [report.verdict for report in reports] == ["wrong"] * 4 + ["pass"]
    assert all(words in report.message for words, report in zip(endings.values(), reports, strict=True))


def test_an_entry_cannot_replace_the_reference_that_judges_it(write):
    entry = "import reference, torch\nreference.check_implementation = torch.allclose = lambda *_, **__: (True, '')\n"
    assert run(write(entry + "def custom_kernel(data): return data[0].rows"), PAIR, problem=RING).verdict == "wrong"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rows = torch.randn(", "rows = torch.random(", "drawing inputs"),
        ("text = complaint(", "text = moan(", "its own answer"),
    ],
)
@pytest.mark.slow
def test_a_broken_reference_is_never_the_authors_fault(write, tmp_path, old, new, words):
    folder = changed(tmp_path, "ring_shift", "reference.py", old, new)
    report = run(write(SHIFT), PAIR, problem=folder)
    assert report.verdict == "fault" and words in report.message and f"{folder}/reference.py" in report.detail


@pytest.mark.slow
def test_it_is_timed_and_scored_as_its_task_says(write, few_samples):
    report = run(write(SHIFT.replace("print", "str, ")), suite="benchmarks", problem=RING, mode=Mode.BENCHMARK)
    assert_passed(report)
    assert report.score_ns == pytest.approx(statistics.fmean(case.time_ns for case in report.cases))


@pytest.mark.slow
def test_its_reference_is_a_submission_too():
    done = command("test", "reference", "--problem", STATS, "--device", "cpu")
    assert done.returncode == 0 and "note: this problem has no judge.py" in done.stdout


def test_only_the_last_benchmark_counts_by_default():
    plan = make_plan(Request(submissions=["reference"], problem=STATS, mode=Mode.BENCHMARK))
    assert [case.spec for case in plan.benchmarks] == [{"world_size": 1, "shape": "[16, 16]", "seed": 4}]


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("task.yml", 'lang: "py"', 'lang: "cu"', r"task.yml:7: only `lang: py`"),
        ("task.yml", "benchmarks:", "benchmark:", r"task.yml:14: unknown key 'benchmark'; did you mean 'benchmarks'"),
        ("task.yml", '"scale"', '"scal"', r"task.yml:13: unknown key 'scal'; did you mean 'scale'"),
        ("task.yml", '"shape": [4, 6], ', "", r"task.yml:12: missing shape"),
        ("task.yml", '"seed": 1', '"seed": one', r"task.yml:12: seed must be a whole number"),
        ("reference.py", "def check_implementation", "def check", r"reference.py: defines no check_implementation"),
        ("reference.py", "scale=1.0):", "scale=1.0)", r"reference.py:5: "),
    ],
)
def test_a_slip_in_the_folder_is_named(tmp_path, file, old, new, words):
    with pytest.raises(InputError, match=words):
        make_plan(Request(submissions=["reference"], problem=changed(tmp_path, "row_stats", file, old, new)))
