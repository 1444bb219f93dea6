// The options that AMD's device libraries read. ROCm has a file of bitcode for each, which Triton's wheel leaves out.
#pragma once

#ifdef __HIP_DEVICE_COMPILE__
#define ARENA_OPTION extern "C" __attribute__((constant, used, visibility("hidden"))) const
ARENA_OPTION int __oclc_ABI_version = 100 * ARENA_CODE_OBJECT_VERSION;
ARENA_OPTION int __oclc_ISA_version = ARENA_ISA_VERSION;
ARENA_OPTION bool __oclc_wavefrontsize64 = ARENA_ISA_VERSION < 10000;
ARENA_OPTION bool __oclc_correctly_rounded_sqrt32 = true;
ARENA_OPTION bool __oclc_daz_opt = false;
ARENA_OPTION bool __oclc_finite_only_opt = false;
ARENA_OPTION bool __oclc_unsafe_math_opt = false;
#undef ARENA_OPTION
#endif
