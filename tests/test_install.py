"""The installed command works away from the checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed(tmp_path, source):
    def call(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    call(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env/bin/python"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    call(python, "-m", "pip", "install", "--quiet", "--no-deps", package)
    # The dependencies are borrowed, since a second torch would take minutes.
    site = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert str(site) in call(python, "-c", "from harness.catalog import paths; print(paths.ROOT)")
    assert "PASS" in call(
        tmp_path / "env/bin/moe-arena", "benchmark", "cpu_simd", "--device", "cpu", "--suite", "smoke"
    )
