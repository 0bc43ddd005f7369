"""Draw the ELR paper's four results beside simulations. Usage: python examples/theory.py [theory.png]"""

import sys

import numpy as np
from matplotlib.figure import Figure

from acclimate import theory

generator = np.random.default_rng(0)
figure = Figure(figsize=(15, 3.6), layout="constrained")
error, region, lemma, early = figure.subplots(1, 4)

means, alphas = np.array([[0.0, 0.0], [3.0, 0.0]]), np.linspace(0, 1, 21)
labels = generator.integers(2, size=5000)
points = means[labels] + generator.standard_normal((5000, 2))
error.plot(alphas, [theory.mislabelling_rate(*means, alpha * means[1], 1) for alpha in alphas], label="formula")
error.plot(alphas, [((points[:, 0] + 3 * alpha > 1.5) != labels).mean() for alpha in alphas], ".", label="simulated")
error.set(title="Eq. 1: error grows with the shift", xlabel="shift α", ylabel="error on the target")

first, second, along = np.zeros(50), np.ones(50), np.linspace(0, 1.2, 400)
line, shift = along[:, None] * second, 0.3 * second
region.plot(along, theory.mislabelling_probability(line, first, second, shift, 1), label="exact posterior")
region.fill_between(along, 0, theory.in_unbounded_region(line, first, shift, 1, 0.01), alpha=0.2, label="region R")
region.set(title="Theorem 3.1: unbounded noise", xlabel="position from μ₁ to μ₂", ylabel="chance of a wrong label")

wrong = np.linspace(0, 1, 201)
lemma.plot(wrong, theory.robust_minimiser(np.stack([1 - wrong, wrong], axis=1))[:, 1], label="symmetric loss")
lemma.plot(wrong, wrong, label="cross-entropy")
lemma.set(title="Lemma 3.2: robust losses follow it", xlabel="chance of a wrong label", ylabel="belief in that label")

sigmas = np.geomspace(0.01, 0.6, 12)
early.plot(sigmas, [theory.early_learning_bound(sigma, 1 - 1.5 * sigma) for sigma in sigmas], label="lower bound")
early.plot(sigmas, [theory.simulate_early_learning(sigma, 1 - 1.5 * sigma) for sigma in sigmas], ".", label="simulated")
early.set(title="Theorem 4.1: early learning", xlabel="σ", xscale="log", ylabel="accuracy on the mislabelled")

for panel in figure.axes:
    panel.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "theory.png")
