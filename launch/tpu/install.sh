#!/usr/bin/env bash
# Installs the unpacked checkout into .venv on a TPU host. Safe to repeat.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ -e .venv/installed ]]; then
  exit 0
fi

# The host's own Python may be too old. uv fetches the one that constraints.txt pins versions for.
if ! command -v uv >/dev/null; then
  python3 -m pip install --quiet --upgrade --target .uv uv
  PATH=$PWD/.uv/bin:$PATH
fi
uv venv --quiet --allow-existing --python 3.11 .venv
uv pip install --quiet --python .venv/bin/python --constraint constraints.txt ".[tpu,gcs]"
touch .venv/installed
