"""Small data sets and models, made on the spot."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.linear_model import LogisticRegression
from torch import nn

import acclimate
from acclimate._label.recording import Changes

SHAPES = ["across", "down", "slant"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals, modes or file names")


def shape_images(count, seed, shifted=False):
    """Pictures of a bar in one of the three `SHAPES`, and their labels. `shifted` washes them out and tints them."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = []
    for label in labels:
        image = Image.new("RGB", (24, 24), (140, 120, 100) if shifted else (20, 20, 20))
        middle = int(generator.integers(8, 16))
        line = [(0, middle, 23, middle), (middle, 0, middle, 23), (middle - 12, 0, middle + 12, 23)][label]
        ImageDraw.Draw(image).line(line, (230, 220, 200) if shifted else (230, 230, 230), 4)
        images.append((np.asarray(image) + generator.normal(0, 6, (24, 24, 3))).clip(0, 255).astype(np.uint8))
    return np.stack(images), labels


def grainy(images, labels):
    """The same pictures with grain. It sets apart frames that would otherwise count as a few scenes."""
    return (images + np.random.default_rng(0).normal(0, 40, images.shape)).clip(0, 255).astype(np.uint8), labels


def write_folders(root, images, labels, names=SHAPES):
    """Save pictures in a folder for each class, and return `root`."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{number:03}.png")
    return root


def blobs(count, seed, shift=0.0, classes=4):
    """Gaussian feature vectors and their labels. Each class has an axis, and `shift` pushes all towards class 0."""
    labels = np.arange(count) % classes
    points = 0.45 * np.random.default_rng(seed).standard_normal((count, 16)) + 3 * np.eye(16)[labels]
    points[:, 0] += 2.6 * shift
    return points.astype(np.float32), labels


def parts(count, seed, defects=0.05, site=0.0, kinds=2):
    """Feature vectors of parts on a production line, a few of them defects, and their labels.

    Class 0 is a defect, which has a direction of its own, as has each kind but the first. At the source, a defect is
    brighter too. At another `site` the light varies widely, and every image has moved.
    """
    generator = np.random.default_rng(seed)
    labels = np.where(np.arange(count) < round(defects * count), 0, 1 + np.arange(count) % (kinds - 1))
    centres = 4 * np.eye(96)[labels]
    centres[labels == 1] = 0
    points = generator.standard_normal((count, 96)) + centres
    brightness = 1.5 * generator.standard_normal(count) if site else np.where(labels == 0, 0.5, 0)
    points[:, 8:20] += brightness[:, None]
    points[:, [0, *range(48, 96)]] += site
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((96, 96))).Q
    return (points @ mixing).astype(np.float32), labels


def linear_model(points, labels):
    """A Model of one linear layer, fitted to feature vectors by logistic regression."""
    fitted = LogisticRegression(C=0.02).fit(points, labels)
    weights = torch.tensor(np.column_stack([fitted.coef_, fitted.intercept_]))
    if len(weights) == 1:
        # scikit-learn gives two classes one logit.
        weights = torch.cat([-weights / 2, weights / 2])
    layer = nn.Linear(points.shape[1], len(weights))
    layer.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
    return acclimate.wrap(layer, classes=fitted.classes_)


def give(session, mode, image, label):
    """Answer on the labelling page. A label of None takes the answer back."""
    answers = session.run.answers()
    was = (answers.checked if mode == "check" else answers.given).get(image)
    new_class = label if label not in (None, "", "(unknown)") else None
    session.record(Changes(mode=mode, changes=[{"image": image, "label": label, "was": was}], new_class=new_class))


def path_of(session, image):
    return Path(session.run.pictures.paths[image])


def updated(session):
    """Update the model on the labelling page, wait for that, and return the update's state."""
    session.update()
    session.updater._thread.join()
    return session.state()["update"]


def notes_of(run):
    """All that a run says under its verdict."""
    return " ".join([*run.warnings, *run.details["notes"]])


def accuracy(model, labelled):
    return acclimate.evaluate(model, labelled).accuracy


def randomise_statistics(network):
    """Randomise what starts as the identity or zero, such as BatchNorm, and would hide a fault in loading."""
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                if name.endswith(("weight", "running_var")):
                    tensor.uniform_(0.5, 1.0)
                else:
                    tensor.normal_(0, 0.1)
            elif tensor.is_floating_point() and not tensor.any():
                tensor.normal_(0, 0.02)
    return network.eval()


def tiny_transformer(folder, kind="vit", classes=SHAPES):
    """A transformers classifier saved as the hub would hold it."""
    import transformers

    torch.manual_seed(0)
    names = {"id2label": dict(enumerate(classes)), "label2id": {name: i for i, name in enumerate(classes)}}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **names)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875)
    else:
        config = transformers.AutoConfig.for_model(kind, **sizes, intermediate_size=64, **names)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    network = randomise_statistics(transformers.AutoModelForImageClassification.from_config(config))
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor


def tiny_image_text(folder, kind="siglip"):
    """An image-text model with random weights, and a tokenizer that knows a few words."""
    import tokenizers
    import transformers

    torch.manual_seed(0)
    words = ["<pad>", "<unk>", "a", "photo", "of", ".", "flat", "line", *SHAPES]
    cutter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    cutter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=cutter, pad_token="<pad>", unk_token="<unk>")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    text = sizes | {"vocab_size": len(words), "max_position_embeddings": 8, "bos_token_id": 1, "eos_token_id": 5}
    config = transformers.AutoConfig.for_model(
        kind, text_config=text | {"pad_token_id": 0}, vision_config=sizes | {"image_size": 32, "patch_size": 8}
    )
    network = randomise_statistics(transformers.AutoModel.from_config(config))
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (network, tokenizer, processor):
        part.save_pretrained(folder)
    return network, tokenizer, processor


def tiny_timm(folder, name="test_resnet", classes=SHAPES):
    """A timm classifier saved as the hub would hold it."""
    import timm

    torch.manual_seed(0)
    network = randomise_statistics(timm.create_model(name, num_classes=len(classes)))
    folder.mkdir(parents=True, exist_ok=True)
    timm.models._hub.save_for_hf(network, folder, {"label_names": classes}, safe_serialization=True)
    return network
