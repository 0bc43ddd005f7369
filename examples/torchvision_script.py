"""A plain torchvision training script that knows nothing of acclimate. docs/own-model.md starts from it."""

import argparse
from pathlib import Path

import torch
from torchvision import datasets, models, transforms

parser = argparse.ArgumentParser()
parser.add_argument("action", choices=["train", "test"])
parser.add_argument("folder", help="a folder for each class")
parser.add_argument("weights")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--from-scratch", action="store_true", help="do not download ImageNet weights")
arguments = parser.parse_args()

torch.manual_seed(0)
transform = transforms.Compose(
    [
        transforms.Resize(round(arguments.size * 256 / 224)),
        transforms.CenterCrop(arguments.size),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
data = datasets.ImageFolder(arguments.folder, transform)
loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True, drop_last=arguments.action == "train")
model = models.resnet18(num_classes=len(data.classes))

if arguments.action == "train":
    if not arguments.from_scratch:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        imagenet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        model.load_state_dict(imagenet | {f"fc.{key}": value for key, value in model.fc.state_dict().items()})
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-4)
    for _ in range(arguments.epochs):
        for images, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
    torch.save({"model": model.state_dict(), "epoch": arguments.epochs}, arguments.weights)
    Path("classes.txt").write_text("\n".join(data.classes), encoding="utf-8")
else:
    saved = torch.load(arguments.weights)
    model.load_state_dict(saved.get("model", saved))
    model.eval()
    with torch.no_grad():
        right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
    print(f"Accuracy: {right / len(data):.1%}")
