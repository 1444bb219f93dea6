"""`doctor` tries what a run needs, and names the remedy for what fails."""

import os
import re

import pytest
import torch
from gpu_stand_ins import GpuHost
from support import command

from harness.devices.diagnosis import link_finding

TRIALS = ("a collective", "IPC between two ranks", "C++ kernels", "the sandbox")


def rows(done):
    """For each ability, `yes` or `no` and the words."""
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    found = (re.fullmatch(r"(.+?)  +(yes|no) +(.*?) *", line) for line in done.stdout.splitlines())
    return {row[1]: f"{row[2]} {row[3]}" for row in found}


@pytest.mark.slow
def test_every_trial_passes_here():
    found = rows(command("doctor"))
    assert all(found[ability].startswith("yes") for ability in (*TRIALS, "emulated HIP")), found


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_bare_machine_is_told_the_packages_and_a_missing_gpu_is_bad_usage(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CXX"} | {"PATH": str(tmp_path)}
    found = rows(command("doctor", env=environment))
    assert found["a collective"] == found["IPC between two ranks"] == "yes ran on CPUx2"
    assert re.match("no .*apt install g[+][+]", found["C++ kernels"])
    assert re.match("no .*apt install bubblewrap", found["the sandbox"])
    assert re.match("no .*no AMD GPU", found["--device rocm"])
    done = command("test", "hip_p2p", "--device", "rocm")
    assert done.returncode == 2 and "no AMD GPU" in done.stderr


@pytest.mark.slow
def test_a_collective_that_fails_comes_with_its_remedy():
    found = rows(command("doctor", env=os.environ | {"GLOO_SOCKET_IFNAME": "absent0"}))
    assert re.match("no .*absent0.*GLOO_SOCKET_IFNAME", found["a collective"])


@pytest.mark.slow
def test_on_a_gpu_host_it_tries_the_gpu_and_tells_what_is_broken(tmp_path):
    host = GpuHost(tmp_path, "rocm", 2)
    (tmp_path / "bin/hipcc").write_text("#!/bin/sh\necho 'error: unknown target gfx942'; exit 1")
    found = rows(host.command("doctor"))
    assert re.match("no .*unknown target gfx942.*ROCM_PATH", found["HIP kernels on the GPU"])
    assert {found[ability] for ability in (*TRIALS, "Triton kernels on the GPU")} == {"yes ran on MI300x2"}
    assert re.match("yes 2 × AMD Instinct MI300X.*8 ranks share one GPU", found["--device rocm"])
    assert found["peer access"] == "yes between all pairs" and "over 2 directions" in found["links"]


def test_a_slow_link_is_named():
    finding = link_finding({(0, 1): 48e9, (1, 0): 47e9, (0, 2): 20e9})
    assert not finding.is_there and finding.words == "20 to 48 GB/s over 3 directions; slow: 0→2"
