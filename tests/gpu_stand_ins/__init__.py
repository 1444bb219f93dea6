"""A made-up GPU host, on which the product's code for real GPUs runs unchanged. It says nothing about hardware.

    host = gpu_host("rocm", gpus=2)   # the fixture; with fewer GPUs than ranks, they share one
    report = host.run("hip_p2p", case(world_size=2))

The host is a folder with a sysfs, the vendor's libraries and compiler, and a `sitecustomize` that turns every Python
process below it into one with a GPU build of torch. The emulator does the computing. Unlike on a real host, a process
must call `torch.cuda.set_device` or `torch.cuda.init` before it makes a tensor on the GPU.
"""

import dataclasses
import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from support import EVAL, ROOT, case

from harness.devices.emulator import build
from harness.judge.request import Request
from harness.kit.cache import cached, run_compiler
from harness.kit.native import cxx_compiler
from harness.report import Mode, Report

HERE = Path(__file__).parent
EVALUATE = """
import json, pickle, sys
from harness.judge.evaluate import evaluate
print(json.dumps([report.to_json() for report in evaluate(pickle.load(sys.stdin.buffer))]))
"""


@dataclasses.dataclass(frozen=True)
class Product:
    name: str
    architecture: str
    compute_units: int
    memory_gib: int
    pci_id: str
    partition: str = ""


# As an MI300X often names itself.
MI300X = Product("AMD Radeon Graphics", "gfx942:sramecc+:xnack-", 304, 192, "0x74a1", "SPX")
H100 = Product("NVIDIA H100 80GB HBM3", "sm_90", 132, 80, "0x2330")


class GpuHost:
    def __init__(self, folder, kind, gpus, product=None):
        self.folder, self.kind = folder, kind
        product = product or (MI300X if kind == "rocm" else H100)
        shutil.copytree(HERE / "site-packages", folder / "site-packages")
        (folder / "host.json").write_text(json.dumps({"kind": kind, "gpus": gpus, **dataclasses.asdict(product)}))
        self._write_sysfs(gpus, product)
        self._install_libraries()
        self._write(
            f"bin/{'hipcc' if kind == 'rocm' else 'nvcc'}", f"#!{sys.executable}\nimport stand_in_compiler\n", 0o755
        )

    @property
    def environment(self):
        return os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self.folder / "site-packages"), str(ROOT)]),
            "LD_LIBRARY_PATH": str(self.folder / "lib"),
            "ROCM_PATH" if self.kind == "rocm" else "CUDA_HOME": str(self.folder),
        }

    def run(self, submission, *cases, mode=Mode.TEST, env=None, **options):
        """As `support.run`. `env` adds to the judge's environment."""
        cases = cases or ([] if "suite" in options else [case(world_size=2)])
        options = {"device": self.kind, "seed": 1} | options
        return self.evaluate(Request(submissions=[str(submission)], cases=cases, mode=mode, **options), env)[0]

    def evaluate(self, request, env=None):
        printed = self.python(EVALUATE, env, stdin=pickle.dumps(request))
        return [Report.from_json(report) for report in json.loads(printed.splitlines()[-1])]

    def command(self, *arguments, env=None):
        """As `support.command`."""
        environment = self.environment | (env or {})
        return subprocess.run(
            [*EVAL, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=600
        )

    def python(self, code, env=None, stdin=b""):
        """What the code prints."""
        command, environment = [sys.executable, "-c", textwrap.dedent(code)], self.environment | (env or {})
        done = subprocess.run(command, input=stdin, env=environment, capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def _write_sysfs(self, gpus, product):
        """The first half of the GPUs is on a node with cores 0-3 and their siblings 8-11, the rest on the other."""
        self._write(f"sys/module/{'amdgpu' if self.kind == 'rocm' else 'nvidia'}/version", "1.2.3\n")
        for gpu in range(gpus):
            device = f"sys/bus/pci/devices/0000:{0xA0 + gpu:02x}:00.0"
            self._write(f"{device}/device", f"{product.pci_id}\n")
            self._write(f"{device}/local_cpulist", "0-3,8-11\n" if gpu < gpus / 2 else "4-7,12-15\n")
            if product.partition:
                self._write(f"{device}/current_compute_partition", f"{product.partition}\n")

    def _install_libraries(self):
        libraries, source = self.folder / "lib", HERE / "vendor_library.cpp"
        libraries.mkdir()
        emulator = shutil.copy(build.runtime()._name, libraries / "libemulator.so")
        names = ["libamdhip64.so.7", "libamdhip64.so"] if self.kind == "rocm" else ["libcudart.so.12", "libcuda.so.1"]
        command = [*cxx_compiler(), "-shared", "-fPIC", f"-DFOR_{self.kind.upper()}", str(source), "-Wl,-Bsymbolic"]
        command += [f"-Wl,-soname,{names[0]}", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", f"-l:{emulator.name}"]
        built = cached(
            "vendor.so",
            [*command, source.read_bytes()],
            lambda out: run_compiler([*command, "-o", str(out)], libraries),
        )
        shutil.copy(built, libraries / names[0])
        (libraries / names[1]).symlink_to(names[0])

    def _write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
