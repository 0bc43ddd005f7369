"""The baselines: a forward pass, a SHOT epoch and skada's DANN, each written the usual way.

Usage: python benchmarks/plain.py forward|shot|skada BACKBONE TARGET_LIST [SOURCE_LIST]

A list has a `path index` line for each image, and the seconds are printed as JSON. speed.py runs each baseline in a
process of its own, so that none inherits acclimate's allocator settings.
"""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = 4 if DEVICE == "cuda" else 0
NORMALISE = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
TRAINING = transforms.Compose(
    [transforms.Resize((256, 256)), transforms.RandomCrop(224), transforms.RandomHorizontalFlip(), *NORMALISE]
)
TESTING = transforms.Compose([transforms.Resize((256, 256)), transforms.CenterCrop(224), *NORMALISE])


class Files(Dataset):
    def __init__(self, table: str, transform: transforms.Compose) -> None:
        self.rows, self.transform = [line.rsplit(" ", 1) for line in Path(table).read_text().splitlines()], transform

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        return self.transform(Image.open(self.rows[index][0]).convert("RGB")), int(self.rows[index][1]), index


class Network(nn.Module):
    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.trunk = timm.create_model(f"hf-hub:{backbone}", pretrained=True, num_classes=0)
        self.neck = nn.Sequential(nn.Linear(self.trunk.num_features, 256), nn.BatchNorm1d(256))
        self.head = nn.Linear(256, 31)

    def forward(self, images: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        return self.head(self.neck(self.trunk(images)))


def forward_pass(backbone: str, target: str) -> float:
    trunk = timm.create_model(f"hf-hub:{backbone}", pretrained=True, num_classes=0).to(DEVICE).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=trunk))
    started = time.perf_counter()
    with torch.no_grad():
        for images, _, _ in DataLoader(Files(target, transform), 64, num_workers=WORKERS):
            trunk(images.to(DEVICE)).cpu()
    return time.perf_counter() - started


def shot_epoch(backbone: str, target: str) -> dict[str, float]:
    network, seconds = Network(backbone).to(DEVICE), {}
    groups = [{"params": network.trunk.parameters(), "lr": 1e-3}, {"params": network.neck.parameters()}]
    optimiser = torch.optim.SGD(groups, 1e-2, momentum=0.9, weight_decay=1e-3, nesterov=True)

    @torch.no_grad()
    def full_pass() -> tuple[Tensor, Tensor]:
        network.eval()
        loader = DataLoader(Files(target, TESTING), 64, num_workers=WORKERS)
        features = torch.cat([network.neck(network.trunk(images.to(DEVICE))) for images, _, _ in loader])
        return features.cpu(), network.head(features).softmax(1).cpu()

    started = time.perf_counter()
    features, membership = full_pass()
    unit = functional.normalize(functional.pad(features, (0, 1), value=1))
    for _ in range(2):
        labels = (unit @ functional.normalize(membership.T @ unit).T).argmax(1)
        membership = functional.one_hot(labels, 31).float()
    seconds["labelling"], started = time.perf_counter() - started, time.perf_counter()
    network.train()
    for images, _, index in DataLoader(Files(target, TRAINING), 64, shuffle=True, num_workers=WORKERS):
        logits = network(images.to(DEVICE))
        p = logits.softmax(1)
        information = -(p * (p + 1e-5).log()).sum(1).mean() + (p.mean(0) * (p.mean(0) + 1e-5).log()).sum()
        loss = information + 0.3 * functional.cross_entropy(logits, labels[index].to(DEVICE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
    seconds["training"], started = time.perf_counter() - started, time.perf_counter()
    full_pass()
    return seconds | {"scoring": time.perf_counter() - started}


def skada_epoch(backbone: str, target: str, source: str) -> float:
    """skada takes arrays, so decoding and augmentation are not in its time."""
    from skada.deep import DANN

    rows = [row for table in (source, target) for row in Files(table, TESTING)]
    inputs, labels = torch.stack([row[0] for row in rows]).numpy(), torch.tensor([row[1] for row in rows]).numpy()
    domains = torch.tensor([1, -2]).repeat_interleave(len(rows) // 2).numpy()
    labels[domains < 0] = -1
    options = {"batch_size": 32, "max_epochs": 1, "train_split": None, "device": DEVICE, "verbose": 0}
    model = DANN(Network(backbone), "neck", num_features=256, **options)
    started = time.perf_counter()
    model.fit(inputs, labels, sample_domain=domains)
    seconds = time.perf_counter() - started
    trained_on = sum(model.history[-1, "batches", :, "train_batch_size"])
    assert trained_on == len(rows), f"skada trained on {trained_on} of {len(rows)} images"
    return seconds


if __name__ == "__main__":
    baseline = {"forward": forward_pass, "shot": shot_epoch, "skada": skada_epoch}[sys.argv[1]]
    print(json.dumps(baseline(*sys.argv[2:])))
