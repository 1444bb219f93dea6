"""moe-arena: check, time and rank multi-GPU communication kernels."""

__version__ = "0.1.0"
