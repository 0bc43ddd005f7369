"""The figures and the warnings of `evaluate`."""

import json

import numpy as np
import pytest
from support import blobs, shape_images

import acclimate


def test_intervals_and_confusions(gaussians):
    points, labels = blobs(100, seed=7)
    # Ten of class 1 and four of class 2 are replaced by images of class 0 and class 3.
    points[np.flatnonzero(labels == 1)[:10]] = blobs(40, seed=8)[0][::4]
    points[np.flatnonzero(labels == 2)[:4]] = blobs(16, seed=9)[0][3::4]
    found = acclimate.evaluate(gaussians.model, (points, labels))
    assert found.confusions == [acclimate.Confusion("1", "0", 10), acclimate.Confusion("2", "3", 4)]
    # Wilson's interval for 86 of 100, and for 25 of 25.
    assert found.interval == pytest.approx((0.7786, 0.9147), abs=1e-4)
    assert found.per_class_intervals["0"] == pytest.approx((0.8668, 1), abs=1e-4)


def test_images_that_were_trained_on_get_a_warning(shapes, cli, tmp_path):
    assert not acclimate.evaluate(shapes.model, shapes.target).warnings
    pixels, labels = shape_images(60, seed=5, shifted=True)
    acclimate.adapt(shapes.model, pixels, tmp_path, labelled=(pixels[:9], labels[:9]), method="shot", epochs=1)
    assert "trained on 9 of these" in acclimate.evaluate(tmp_path, (pixels, labels)).warnings[0]
    assert "adapted on 51 of these" in acclimate.evaluate(tmp_path, (pixels[9:], labels[9:])).warnings[0]
    shown = cli("evaluate", tmp_path, shapes.source, "--json")
    assert "trained on 90 of these" in shown.err
    assert len(json.loads(shown.out)["warnings"]) == 1


def test_labels_that_count_from_one_do_not_spill_into_the_unknown_class(shapes):
    pixels, labels = shape_images(12, seed=0)
    with pytest.raises(acclimate.UsageError, match="--first-label 1"):
        acclimate.evaluate(shapes.model, (pixels, labels + 1))
    with pytest.raises(acclimate.UsageError, match="--first-label 1"):
        acclimate.adapt(shapes.model, pixels, labelled=(pixels, labels + 1), teacher=None)
