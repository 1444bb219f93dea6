#!/usr/bin/env bash
# Creates .venv with the given extras. A ROCm or CUDA torch that the Python already has is used as it is.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
extras=${1:-}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
  echo "moe-arena needs Python 3.10 or newer; set PYTHON to one." >&2
  exit 1
fi
if ! "$python" -m venv .venv; then
  echo "Cannot create a virtual environment; on Debian or Ubuntu, install python3-venv." >&2
  exit 1
fi

gpu_torch=$("$python" -c '
import pathlib, torch
if torch.version.cuda or torch.version.hip:
    print(pathlib.Path(torch.__file__).parent.parent)' 2>/dev/null || true)

if [ -n "$gpu_torch" ]; then
  echo "Using the GPU build of torch in $gpu_torch"
  # Unlike --system-site-packages, this also works when that torch is itself in a virtual environment.
  site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  echo "$gpu_torch" > "$site/gpu_torch.pth"
  .venv/bin/python -m pip install --quiet --editable ".${extras:+[$extras]}"
else
  .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[triton${extras:+,$extras}]"
fi
