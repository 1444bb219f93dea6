"""The kit's GPU in a rank, where HIP also builds without ROCm's SDK."""

from harness.devices import toolchain
from harness.kit.errors import Unsupported
from harness.kit.gpu import Gpu


class InstalledGpu(Gpu):
    def hip_compiler(self) -> list[str]:
        """Torch's own wheels for ROCm bring the runtime but no compiler. Clang and Triton's headers then do."""
        from harness.devices.offline.hip import _amd_compiler

        try:
            return super().hip_compiler()
        except Unsupported as no_hipcc:
            try:
                toolchain.clang()
            except Unsupported:
                raise Unsupported(f"{no_hipcc}. Clang does too: `apt install clang-22 clang-tools-22 lld-22`") from None
        return [*_amd_compiler(), "-include", "hip/hip_runtime.h", "--hip-link", "-Wl,--no-as-needed", "-lamdhip64"]
