"""What an owner could write instead: logistic regression on DINOv2's features of the training images.

Usage: python benchmarks/baseline.py LABELLED IMAGES
It prints a class for each image. daily.py times it, and fields.py measures the accuracy of the same classifier.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoImageProcessor, AutoModel

processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
network = AutoModel.from_pretrained("facebook/dinov2-small").eval()


@torch.no_grad()
def features(files: list[Path]) -> torch.Tensor:
    batches = ([Image.open(file).convert("RGB") for file in files[at : at + 16]] for at in range(0, len(files), 16))
    return torch.cat([network(**processor(batch, return_tensors="pt")).pooler_output for batch in batches])


labelled, images = (sorted(Path(folder).rglob("*.*")) for folder in sys.argv[1:3])
classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=1000))
classifier.fit(features(labelled), [file.parent.name for file in labelled])
print(*classifier.predict(features(images)), sep="\n")
