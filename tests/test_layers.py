"""Imports point one way, and what lies below needs no torch."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

# A part may import only those before it.
ORDER = ["report", "errors", "kit", "catalog", "devices", "ranks", "judge", "views", "popcorn", "leaderboard", "cli"]


def harness_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (name.split(".")[1] for a in node.names if (name := base + a.name).startswith("harness."))


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_one_way(part):
    files = [*ROOT.glob(f"harness/{part}.py"), *ROOT.glob(f"harness/{part}/**/*.py")]
    allowed = set() if part == "kit" else set(ORDER[: ORDER.index(part) + 1])
    assert (
        files
        and {(path.name, name) for path in files for name in harness_imports(path) if name not in allowed} == set()
    )


def test_every_part_has_its_place():
    assert {path.stem for path in (ROOT / "harness").iterdir() if not path.name.startswith("_")} == set(ORDER)


def test_the_command_line_the_catalog_and_the_report_start_without_torch():
    modules = [
        "harness.cli.app",
        "harness.report",
        *(f"harness.catalog.{p.stem}" for p in ROOT.glob("harness/catalog/*.py")),
    ]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
