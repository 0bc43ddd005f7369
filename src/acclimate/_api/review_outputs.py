"""What a threshold for review reads of each image. `threshold` sets one by it, and `adapt` applies one."""

import numpy as np

from acclimate._data.images import Images
from acclimate._data.tensors import canvas, centre
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.review import pixel_measures


def outputs_of(workbench: Workbench, classifier: Classifier, images: Images) -> list[np.ndarray]:
    """Each image's probabilities, embedding and pixel measures, as `predict` has them."""
    batch = workbench.forward_pass(classifier, images)
    preprocessing = classifier.preprocessing
    inputs = (centre(canvas(images, index, preprocessing)[None], preprocessing) for index in range(len(images)))
    pixels = np.concatenate([pixel_measures(one.numpy()) for one in inputs])
    return [batch.probabilities.numpy(force=True), classifier.embeddings_in(batch.features).numpy(force=True), pixels]


def automatic_rows(workbench: Workbench, classifier: Classifier, images: Images) -> list[int]:
    """The images that a model's thresholds keep from review. Without any threshold, no network runs."""
    if not (classifier.review and classifier.review.rules):
        return []
    probabilities, embeddings, pixels = outputs_of(workbench, classifier, images)
    return np.flatnonzero(~classifier.review.needed(probabilities.max(1), embeddings, pixels)).tolist()
