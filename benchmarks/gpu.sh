#!/usr/bin/env bash
# On a machine with CUDA: the tests, the speed benchmark, and the papers' recipe on Office-31.
# Usage, after `make test` has made .venv: benchmarks/gpu.sh OFFICE31 [more options for `acclimate bench`]
set -euo pipefail
office31=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PATH

python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "There is no CUDA device here.")'
pip install --quiet 'skada[deep]'
pytest
python benchmarks/speed.py "$office31" --images 1536
acclimate bench office31 "$office31" --recipe paper --method shot --method shot+elr -o results/office31-paper "$@"
