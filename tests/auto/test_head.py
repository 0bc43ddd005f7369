"""The one convex fit, and putting its layer into a model of any shape."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from support import blobs, randomise_statistics

from acclimate._core.logistic import Examples, LinearLayer, logistic_regression
from acclimate._models.top import Top, TopShape


def examples(seed):
    points, labels = blobs(200, seed, shift=1)
    generator = np.random.default_rng(seed)
    points = points + generator.normal(0, 1, points.shape).astype(np.float32)
    return Examples(*map(torch.from_numpy, (points, labels, generator.uniform(0.2, 4, 200).astype(np.float32))))


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_is_scikit_learns(seed):
    data = examples(seed)
    points, weights = data.features.numpy(), data.weights.numpy()
    centred = points - np.average(points, 0, weights)
    scaled = centred / np.sqrt(np.average(centred**2, 0, weights).mean())
    reference = LogisticRegression(C=1 / (0.1 * 16), tol=1e-8).fit(scaled, data.targets, weights)
    found = logistic_regression(data, 4, 0.1)(data.features).softmax(1)
    np.testing.assert_allclose(found, reference.predict_proba(scaled), atol=0.03)


def test_an_anchor_holds_where_the_examples_say_nothing():
    data = examples(0)
    data.features[:, 15] = 0
    anchor = LinearLayer(torch.randn(4, 16, generator=torch.Generator().manual_seed(0)), torch.zeros(4))
    layer = logistic_regression(data, 4, 0.1, anchor)
    assert layer.weight[:, 15].tolist() == pytest.approx(anchor.weight[:, 15].tolist())
    assert (layer(data.features).argmax(1) == data.targets).float().mean() > 0.7


SHAPES = st.builds(
    TopShape,
    inputs=st.just(12),
    neck=st.sampled_from([None, 3, 8]),
    relu=st.booleans(),
    head=st.sampled_from(["linear", "weight-norm", "two-layer"]),
    gate=st.sampled_from([None, "target"]),
)


@given(SHAPES, st.integers(0, 100))
def test_any_top_takes_a_layer_and_keeps_its_shape(shape, seed):
    torch.manual_seed(seed)
    top, features = randomise_statistics(Top(shape, 4)), torch.randn(20, 12)
    inputs = top.layer_inputs(features)
    layer = LinearLayer(torch.randn(4, inputs.shape[1]), torch.randn(4))
    fitted = top.with_layer(*layer).eval()
    np.testing.assert_allclose(fitted(features)[1].detach(), layer(inputs), atol=2e-3)
    assert {key: value.shape for key, value in fitted.state_dict().items()} == {
        key: value.shape for key, value in top.state_dict().items()
    }
