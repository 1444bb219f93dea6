"""The benchmark's MPI peers really exchange their bytes, on our ranks. Nothing here asserts a speed."""

import shutil

import pytest

from benchmarks import open_mpi

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")]


def test_both_collectives_pass_their_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(open_mpi, "SAMPLES", 1)
    place = {"btl_vader_backing_directory": str(tmp_path)}
    exchanges = open_mpi.beside_alltoallv("all2all", {"linear": open_mpi.ALLTOALLV["linear, cma"] | place}, "smoke")
    figures = [*exchanges, *open_mpi.beside_allreduce({"default": place}, (512,))]
    assert [figure.name.split(": ")[1] for figure in figures] == [
        *["Open MPI (linear) ÷ cpu_simd"] * 3,
        "Open MPI (default) ÷ cpu_simd",
    ]
