"""Compiles kernels for a GPU that is not there, with the real compilers."""
