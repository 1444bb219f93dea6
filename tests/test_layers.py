"""Imports point one way, and what lies below needs no torch."""

import subprocess
import sys

from support import ROOT


def test_imports_keep_to_the_contracts_of_import_linter():
    linter = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    done = subprocess.run([sys.executable, "-c", linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_command_line_the_catalog_and_the_report_start_without_torch_or_httpx():
    modules = [
        "harness.cli.app",
        "harness.report",
        *(f"harness.catalog.{p.stem}" for p in ROOT.glob("harness/catalog/*.py")),
    ]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules or 'httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
