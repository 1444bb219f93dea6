"""The emulated GPU: runs HIP, Triton and "cuda" torch code on the CPU, for correctness only."""
