import json
import os
import pty
import re
import shlex
import subprocess

import pytest
from support import EVAL, assert_passed, case, command, invoke, kernel, run

CPU = ("--device", "cpu")
REPORT_FIELDS = {"format", "problem", "problem_version", "submission", "hardware", "seed", "verdict", "message"}


def test_benchmark_prints_a_table_and_writes_the_report(tmp_path, few_samples):
    done = invoke("benchmark", "cpu_simd", *CPU, "--case", case(8, 2, 4096, 4), "--json", tmp_path / "r.json")
    assert done.returncode == 0 and "\x1b" not in done.stdout and done.stderr == ""
    assert re.search(r"Mixtral-8x7B T=4 +[\d.]+ .s +±[\d.]+% +[\d.]+ +[\d.]+ .s +[\d.]+×", done.stdout)
    report = json.loads((tmp_path / "r.json").read_text())
    (timed,) = report["cases"]
    assert report.keys() >= REPORT_FIELDS and (report["format"], report["emulated"]) == (1, False)
    assert (report["verdict"], report["hardware"]["key"], report["submission"]["name"]) == ("pass", "CPUx8", "cpu_simd")
    assert report["score_ns"] == pytest.approx(timed["time_ns"]) and timed["limit_ns"] > 0
    assert min(timed["samples_ns"][0]) <= timed["time_ns"] <= max(timed["samples_ns"][0])
    assert timed["spec"]["hidden_dim"] == 4096 and timed["peak_memory_bytes"] > 0


def test_compare_prints_ratios_and_goes_on_without_a_failed_entry(write, tmp_path, few_samples):
    slow, wrong = write(kernel(after="time.sleep(0.1)"), "slow.py"), write(kernel(after="out += 1"), "wrong.py")
    done = invoke("compare", "reference", slow, wrong, *CPU, "--case", case(world_size=2), "--json", tmp_path / "r")
    fast, slowed, failed = json.loads((tmp_path / "r").read_text())["reports"]
    assert done.returncode == 1 and failed["verdict"] == "wrong"
    assert len(fast["cases"][0]["samples_ns"][0]) == len(slowed["cases"][0]["samples_ns"][0])
    printed = float(done.stdout.rpartition("×")[0].split()[-1])
    assert printed == pytest.approx(slowed["score_ns"] / fast["score_ns"], rel=0.01)


def test_the_printed_command_reproduces_a_wrong_answer(write):
    entry = write(kernel(after="out[out > 1] = 0"), "it's mine.py")
    first = invoke("test", entry, *CPU, "--case", case(world_size=2)).stdout.splitlines()
    again = invoke(*shlex.split(first[-1].removeprefix("reproduce: "))[2:])
    assert again.returncode == 1 and first[-2].startswith("WRONG") and again.stdout.splitlines()[-2] == first[-2]


def test_prints_appear_by_rank_and_stay_text(write):
    chatty = kernel(before=r"print('\x1b[2J[red]hi', rank); os.write(2, b'\xff raw\n'); print('.' * (rank << 22))")
    done = command("test", write(chatty), *CPU, "--case", case(world_size=2))
    assert (done.returncode, done.stderr) == (0, "") and "\x1b" not in done.stdout and len(done.stdout) < 20_000
    for words in (r"[rank 0] \x1b[2J[red]hi 0", r"[rank 1] \x1b[2J[red]hi 1", "[rank 0] � raw", "bytes left out]"):
        assert words in done.stdout
    assert done.stdout.splitlines()[-1].startswith("PASS")


def test_a_terminal_gets_live_progress():
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([*EVAL, "test", "reference", *CPU, "--case", case()], stdout=theirs, env=environment) as done:
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    assert done.returncode == 0 and b"T=8: checking" in screen and b"\x1b[2K" in screen and b"PASS" in screen


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--case", case(experts=12)], "num_experts (12) must be divisible by world_size (8)"),
        (["--case", case(top_k=9)], "experts_per_token (9) cannot exceed num_experts (8)"),
        (["--case", case(hidden=10**6, max_tokens=10**6)], "GiB of memory, but only"),
        (["--case", case(wold_size=2)], "did you mean 'world_size'"),
        (["--suite", "smok"], "did you mean 'smoke'"),
        (["--shapes", "absent.yaml"], "absent.yaml: cannot read it"),
        (["--problem", "nothing"], "unknown problem"),
        (["--device", "tpu"], "unknown device"),
        (["--timeout", "nan"], "--timeout must be"),
        (["--json", "absent/report.json"], "does not exist"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_any_rank_starts(write, tmp_path, arguments, complaint):
    done = invoke("test", write(f"open({str(tmp_path / 'started')!r}, 'w')"), *arguments)
    assert (done.returncode, done.stdout) == (2, "") and complaint in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "started").exists()


def test_list():
    listing = command("list").stdout
    assert all(name in listing for name in ("all2all", "prefill", "gpt-oss-20b", "Granite-3-8B", "cpu_simd"))


def test_new_writes_a_passing_template_and_overwrites_nothing(tmp_path):
    assert invoke("new", "all2all", cwd=tmp_path).returncode == 0
    assert_passed(run(tmp_path / "submission.py", suite="smoke"))
    (tmp_path / "submission.py").write_text("mine")
    assert invoke("new", "all2all", cwd=tmp_path).returncode == 2
    assert (tmp_path / "submission.py").read_text() == "mine"


def test_a_packed_kernel_passes_by_itself(tmp_path):
    assert invoke("pack", "cpu_simd", cwd=tmp_path).returncode == 0
    assert_passed(run(tmp_path / "cpu_simd.py"))


def test_packing_keeps_the_head_of_the_file_and_every_character(write, tmp_path):
    awkward = "'''\"\"\"\\n\\\né\f"
    write('#!POPCORN gpu MI300x8\n"""Doc."""\nfrom __future__ import annotations\nimport helper\n', "k/submission.py")
    write(f"import os; assert open(os.path.dirname(__file__) + '/a.h').read() == {awkward!r}", "k/helper.py")
    write(awkward, "k/a.h")
    assert invoke("pack", tmp_path / "k", "-o", tmp_path / "one.py").returncode == 0
    assert (tmp_path / "one.py").read_text().startswith("#!POPCORN gpu MI300x8\n")
    assert subprocess.run([EVAL[0], tmp_path / "one.py"]).returncode == 0
