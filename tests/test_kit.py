import os
from pathlib import Path

import pytest
from support import assert_passed, case, kernel, run

from harness import kit

KIT = "from harness import kit"


def test_the_heap_is_shared_zeroed_sparse_and_new_in_each_case(write):
    body = """
        heap = fresh_heap()
        assert heap.peer((rank + 1) % world_size)[-1] == 1 + (rank + 1) % world_size
        assert ctypes.string_at(heap.pointers[0] + heap.nbytes - 1, 1) == b"\\x01"
    """
    top = f"""{KIT}
@kit.per_case
def fresh_heap():
    heap = kit.symmetric_heap(10 << 30)
    assert heap.local[-1] == 0
    heap.local[-1] = 1 + heap.rank
    print("made")
    dist.barrier()
    return heap"""
    report = run(write(kernel(top=top, before=body)), case(), case(hidden=8))
    assert_passed(report)
    assert report.output["3"] == "made\nmade\n" and report.cases[0].peak_memory_bytes < 1 << 30


def test_heaps_of_unequal_size_are_refused(write):
    report = run(write(kernel(top=KIT, before="kit.symmetric_heap(64 + rank)")), case(world_size=2))
    assert report.verdict == "crash" and "the same positive size on every rank, but got [64, 65]" in report.message


def test_eight_ranks_build_once_and_the_build_is_not_charged_to_the_case(write, tmp_path, monkeypatch):
    # The real compiler waits for a header that takes 6 s to arrive.
    os.mkfifo(header := tmp_path / "slow.h")
    script = f'#!/bin/sh\necho >> {tmp_path}/builds\n(sleep 6; echo > {header}) &\nexec g++ -include {header} "$@"\n'
    compiler = Path(write(script, "slow-compiler"))
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    write('extern "C" int answer() { return 42; }', "mine/a.cpp")
    write(kernel(top=KIT, before='assert kit.build("a.cpp").answer() == 42'), "mine/submission.py")
    assert_passed(run(tmp_path / "mine", timeout=5))
    assert (tmp_path / "builds").read_text() == "\n"


def test_a_changed_header_is_built_again(write):
    source = write('#include "a.h"\nextern "C" int answer() { return ANSWER; }', "a.cpp")
    for answer in (1, 2):
        write(f"#define ANSWER {answer}", "a.h")
        assert kit.build(source).answer() == answer


def test_a_compile_error_names_the_authors_line(write, tmp_path):
    source = write("int fine;\nint broken = missing;", "mine/a.cpp")
    write(kernel(top=f'{KIT}; kit.build("a.cpp")'), "mine/submission.py")
    report = run(tmp_path / "mine", case(world_size=2))
    assert report.verdict == "crash" and f"the build failed: {source}:2:" in report.message


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("CXX", raising=False)
    report = run("cpu_simd", case(world_size=1))
    assert report.verdict == "unsupported" and "apt install g++" in report.message


def test_a_missing_source_is_named():
    with pytest.raises(FileNotFoundError, match=r"absent\.cpp"):
        kit.build("absent.cpp")
