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
if "$python" scripts/borrow_torch.py --is-there; then
  exec "$python" scripts/borrow_torch.py "$extras"
fi
if [ -e /dev/kfd ]; then
  echo "This machine has an AMD GPU, which only a ROCm build of torch can use; see docs/install.md." >&2
fi

if ! "$python" -m venv .venv; then
  echo "Cannot create a virtual environment; on Debian or Ubuntu, install python3-venv." >&2
  exit 1
fi
rm -f .venv/lib/python*/site-packages/gpu_torch.pth
echo "Installing torch and the rest into .venv; the first time, that takes a few minutes."
.venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[triton${extras:+,$extras}]"
# pip would compile every file, on one core. Nothing imports the tests, or more than a few of the models.
.venv/bin/python -m compileall -qq -j 0 -x '/(tests|testing/_internal|transformers/models)/' .venv/lib || true
