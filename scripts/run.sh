#!/usr/bin/env bash
# Times the shipped kernels on all2all's ranked shapes: the GPU ones where torch finds a GPU, else cpu_simd.
set -euo pipefail
cd "$(dirname "$0")/.."
python=.venv/bin/python
device=${1:-auto}

if [ "$device" = auto ] && ! $python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  device=cpu
fi
if [ "$device" = cpu ]; then
  CPU_SIMD_VERBOSE=1 exec $python eval.py compare cpu_simd torch_collectives --device cpu
fi
exec $python eval.py compare hip_p2p triton_p2p torch_collectives --device "$device"
