"""`#!POPCORN` lines, cases files, and the other parsers of GPU MODE's files."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import RELAY, case, kernel, run

from harness.catalog.cases import CaseBook, read_cases_file, split_line
from harness.catalog.directives import read_directives, same_hardware
from harness.catalog.problems import find_problem, load_problem
from harness.catalog.shapes import Shapes
from harness.catalog.upstream import Parameters
from harness.errors import InputError
from harness.judge.request import Request, make_plan

FILE = Path("entry.py")
with_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
keys = st.from_regex(r"[a-z][a-z_]{0,8}", fullmatch=True)
values = st.integers(-(2**80), 2**80) | st.booleans() | st.sampled_from(["normal", "e4m3", 0.25, "[1, 2]"])


@pytest.mark.parametrize(
    "head",
    [
        "#!POPCORN leaderboard amd-all2all\n#!POPCORN gpu MI300x8",
        "\ufeff  # !popcorn  Leaderboard\tamd-all2all # the board\r\n\r\nimport os\r\n//!POPCORN GPUS MI300x8\r",
        "#!POPCORN leaderboard amd-all2all\n#!POPCORN gpu MI300x8\n#!POPCORN gpus mi300X8",
    ],
)
def test_lines_are_read_as_people_type_them(head):
    found = read_directives(head, FILE)
    assert (found.leaderboard, found.gpus) == ("amd-all2all", ("MI300x8",))


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ("\n#!POPCORN leaderbord x", "entry.py:2: unknown #!POPCORN line 'leaderbord'; did you mean 'leaderboard'"),
        ("#!POPCORN gpu", "entry.py:1: expected"),
        ("#!POPCORN gpu A\n#!POPCORN gpu B", "entry.py:2: entry.py:1 has already named A"),
    ],
)
def test_a_malformed_line_gets_its_number(head, words):
    with pytest.raises(InputError, match=words):
        read_directives(head, FILE)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("mi300X8", "MI300x8", True),
        ("MI300Xx8", "MI300x8", True),
        ("MI300", "MI300x1", True),
        ("MI300", "MI300x8", False),
    ],
)
def test_hardware_names(first, second, same):
    assert same_hardware(first, second) == same


def test_the_lines_choose_the_problem_and_the_device_unless_options_do(write):
    entry = write("#!POPCORN leaderboard Dispatch-Combine\n#!POPCORN gpu cpux8\n")
    plan = make_plan(Request(submissions=[entry]))
    assert (plan.problem.name, plan.device) == ("dispatch-combine", "cpu")
    plan = make_plan(Request(submissions=[entry], problem="AMD-ALL2ALL", device="rocm"))
    assert (plan.problem.name, plan.device) == ("all2all", "rocm")


def test_a_run_on_other_hardware_than_the_file_asks_for_says_so(write):
    report = run(write("#!POPCORN gpu MI999x8\n" + kernel()), case(world_size=1), device="auto")
    assert report.verdict == "pass" and report.caveats == [
        f"the file asks for MI999x8, but this ran on {report.hardware.key}"
    ]


@with_one_folder
@given(
    st.lists(st.dictionaries(keys, values, min_size=1, max_size=5), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", ";\n", " ; \r\n\r\n", "\n# a comment\n"]),
    st.sampled_from(["{}: {}", "{}:{}", " {} :\t{} "]),
)
def test_a_cases_file_reads_back_whatever_its_dress(tmp_path, cases, encoding, line_end, pair):
    text = "".join(";".join(pair.format(*item) for item in each.items()) + line_end for each in cases)
    (tmp_path / "cases").write_bytes(text.encode(encoding))
    read = [Parameters().spec(split_line(line.text, line.place), "") for line in read_cases_file(tmp_path / "cases")]
    assert repr(read) == repr(cases)


@with_one_folder
@given(st.binary() | st.text("ab:; \n#!POPCORN-[]{}\"'1").map(str.encode))
def test_any_bytes_are_read_or_refused_by_name(tmp_path, raw):
    (tmp_path / "task.yml").write_bytes(raw)
    book = CaseBook(find_problem(RELAY), Shapes())
    readers = (
        lambda: [book.parse(line.text, line.place) for line in read_cases_file(tmp_path / "task.yml")],
        lambda: read_directives(raw.decode(errors="replace"), tmp_path / "entry.py"),
        lambda: load_problem(tmp_path),
    )
    for read in readers:
        try:
            read()
        except InputError as error:
            assert str(error).startswith(str(tmp_path))
