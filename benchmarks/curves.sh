#!/usr/bin/env bash
# The early-time curves: the accuracy step by step, as a model trains on its own labels with each noise-robust loss.
# Usage: benchmarks/curves.sh DIGITS
# DIGITS holds usps.npz and mnist.npz. The small CNN is trained on the first, and tuned whole on every tenth image of
# the second, at seed 0. The plots are written to results/curves/diagnosis.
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
