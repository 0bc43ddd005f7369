#!/usr/bin/env bash
# The early-time plot in docs/results.md: USPS → 1,000 MNIST images, through the whole small CNN.
# Usage: benchmarks/curves.sh DIGITS
set -euo pipefail
out=results/curves
mkdir -p $out
python - "$1/mnist.npz" $out/mnist.npz <<'PYTHON'
import sys
import numpy as np
np.savez(sys.argv[2], **{name: values[::10] for name, values in np.load(sys.argv[1]).items()})
PYTHON
acclimate train "$1/usps.npz" -o $out/model --backbone small-cnn --epochs 4 --force
acclimate diagnose $out/model $out/mnist.npz --labels $out/mnist.npz --source "$1/usps.npz" --curves --tune all \
  --epochs 20 -o $out/diagnosis --force
