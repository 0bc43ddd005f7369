"""`serve` beside bare ONNX Runtime, and `predict` on one file. It takes about three minutes, and asks only 127.0.0.1.

Usage: python benchmarks/service.py SOURCE TARGET [--before OTHER_CHECKOUT/src] [--threads N] [--small]

SOURCE and TARGET each have a folder for each class. At seed 0, a ResNet-18 is trained on 40 images a class of the
first, and adapted to as many of the second, which gives the teacher's model. For each of the two, it measures the
images a second, the time to start, and whether the service's labels are `predict`'s on odd files. It then watches the
memory over 10,000 requests, and promotes a model under load.

"Bare" is a plain loop in one process: read a file, decode, resize and crop it with Pillow, normalise it, and run the
deployment's own ONNX file on it, with the service's threads and settings. The two take turns. The service's clients
are four connections from this process, which shares the cores with it.
"""

import argparse
import http.client
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import acclimate
from acclimate._models.onnx_runtime import session_of

BACKBONE = "timm/resnet18.a1_in1k"
IMAGES_OF_A_CLASS = 40
CONNECTIONS = 4

parser = argparse.ArgumentParser()
parser.add_argument("source", type=Path)
parser.add_argument("target", type=Path)
parser.add_argument("--before", type=Path, help="the src folder of a checkout to compare `predict` with")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--small", action="store_true", help="fewer rounds")
options = parser.parse_args()
ROUNDS = 2 if options.small else 5
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": str(options.threads)}
COMMAND = [sys.executable, "-m", "acclimate"]


def row(measure: str, figure: str, target: str = "") -> None:
    print(f"| {measure} | {figure} | {target} |", flush=True)


def seconds(job: Callable[..., object], *arguments: object, **keywords: object) -> float:
    started = time.perf_counter()
    job(*arguments, **keywords)
    return time.perf_counter() - started


def copy_some(folder: Path, copy: Path) -> Path:
    for file in (file for kind in folder.iterdir() for file in sorted(kind.iterdir())[:IMAGES_OF_A_CLASS]):
        (copy / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy / file.parent.name)
    return copy


@contextmanager
def service(deployment: Path) -> Iterator[int]:
    """Start the command, and yield its port once it is ready."""
    command = [*COMMAND, "serve", str(deployment), "--port", "0"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            fetched(port, "/health")
            yield port
        finally:
            process.terminate()


def connected(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def fetched(port: int, path: str) -> str:
    with connected(port) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def replies(port: int, files: Sequence[Path]) -> list[dict]:
    """The replies for these files, in order, each file in a request of its own. A refusal is an error."""
    waiting = iter(list(enumerate(files)))
    found = {}

    def keep_asking(_: int) -> None:
        with connected(port) as connection:
            for number, file in waiting:
                connection.request("POST", "/predict", file.read_bytes())
                reply = connection.getresponse()
                found[number] = json.load(reply)
                if reply.status != 200:
                    raise RuntimeError(found[number])

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(keep_asking, range(CONNECTIONS)))
    return [found[number] for number in range(len(files))]


def bare_loop(deployment: Path) -> Callable[[Sequence[Path]], None]:
    session = session_of(deployment / "current/model.onnx", options.threads, spins=False)
    stated = acclimate.Preprocessing.model_validate_json(session.get_modelmeta().custom_metadata_map["preprocessing"])
    mean, std = np.array([stated.mean, stated.std], np.float32)[..., None, None]
    side = stated.size
    resample = Image.Resampling[stated.interpolation.upper()]

    def run(files: Sequence[Path]) -> None:
        for file in files:
            picture = Image.open(file).convert("RGB")
            scale = (stated.resize or side) / min(picture.size)
            width, height = (max(side, round(length * scale)) for length in picture.size)
            left = (width - side) // 2
            top = (height - side) // 2
            picture = picture.resize((width, height), resample).crop((left, top, left + side, top + side))
            pixels = np.ascontiguousarray(np.asarray(picture).transpose(2, 0, 1), np.float32)
            session.run(None, {"images": ((pixels / 255 - mean) / std)[None]})

    return run


def measure_speed(name: str, deployment: Path, files: Sequence[Path]) -> None:
    bare = bare_loop(deployment)
    with service(deployment) as port:
        bare(files[:CONNECTIONS])
        replies(port, files[:CONNECTIONS])
        pairs = [(seconds(replies, port, files), seconds(bare, files)) for _ in range(ROUNDS)]
    ours, theirs = (len(files) / statistics.median(times) for times in zip(*pairs, strict=True))
    row(f"{name}: images a second, served and bare", f"{ours:.1f} and {theirs:.1f}: {ours / theirs:.2f}", "0.9")


def measure_start(name: str, deployment: Path) -> None:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        with service(deployment):
            times.append(time.perf_counter() - started)
    row(f"{name}: ready in", f"{statistics.median(times):.2f} s", "1.5 s")


def measure_one_file(name: str, deployment: Path, file: Path) -> None:
    def predict(model: Path, **variables: str) -> float:
        command = [*COMMAND, "predict", str(model), str(file)]
        return seconds(subprocess.run, command, env=ENVIRONMENT | variables, check=True, capture_output=True)

    # Outside a deployment, the same model runs in torch.
    model = shutil.copytree(deployment / "current", deployment.with_name(f"{deployment.name}-model"))
    other = {"PYTHONPATH": str(options.before)} if options.before else {}
    pairs = [(predict(deployment), predict(model, **other)) for _ in range(1 if options.small else 3)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    figure = f"{ours:.2f} s and {theirs:.2f} s: {ours / theirs:.2f}"
    row(f"{name}: `predict` on one file, deployed and in torch", figure, "0.35")


def compare_labels(name: str, deployment: Path, files: Sequence[Path]) -> None:
    with service(deployment) as port:
        served = [reply["predictions"][0]["label"] for reply in replies(port, files)]
    predicted = [acclimate.predict(deployment, file, quiet=True).labels[0] for file in files]
    same = sum(map(str.__eq__, served, predicted))
    row(f"{name}: labels as `predict`'s, on 16-bit, transparent and rotated files", f"{same} of {len(files)}", "all")


def odd_copies(files: Sequence[Path], folder: Path) -> list[Path]:
    folder.mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    for number, file in enumerate(files):
        picture = Image.open(file).convert("RGB")
        Image.fromarray(np.asarray(picture.convert("L"), np.uint16) * 16).save(folder / f"{number}-deep.png")
        picture.save(folder / f"{number}-turned.jpg", exif=turned)
        picture.putalpha(Image.linear_gradient("L").resize(picture.size))
        picture.save(folder / f"{number}-clear.png")
    return sorted(folder.iterdir())


def measure_memory(deployment: Path, files: Sequence[Path]) -> None:
    thousand = list(islice(cycle(files), 1000))
    sizes = []
    with service(deployment) as port:
        for _ in range(10):
            replies(port, thousand)
            resident = re.search(r"^process_resident_memory_bytes (\S+)", fetched(port, "/metrics"), re.MULTILINE)
            sizes.append(float(resident[1]) / 1e6)
    figure = f"{sizes[0]:.0f}, {sizes[4]:.0f} and {sizes[9]:.0f} MB"
    row("memory after 1,000, 5,000 and 10,000 requests", figure, "flat")


def promote_under_load(deployment: Path, successor: Path, files: Sequence[Path]) -> None:
    """A failed request would end the benchmark."""
    promoted = threading.Event()
    with service(deployment) as port, ThreadPoolExecutor(1) as pool:
        first_id = replies(port, files[:1])[0]["model_id"]

        def ids_until_changed() -> list[str]:
            ids = []
            deadline = time.monotonic() + 120
            while not (promoted.is_set() and ids[-1:] != [first_id]) and time.monotonic() < deadline:
                ids += [reply["model_id"] for reply in replies(port, files[:8])]
            return ids

        asking = pool.submit(ids_until_changed)
        try:
            acclimate.deploy(successor, deployment, force=True)
        finally:
            promoted.set()
        ids = asking.result()
    row("requests across a promotion", f"all {len(ids):,} answered, by {len(set(ids))} models", "none fails")


def main(work: Path) -> None:
    source = copy_some(options.source, work / "source")
    target = copy_some(options.target, work / "target")
    files = sorted(target.glob("*/*"))
    tiny = acclimate.train(source, backbone="small-cnn", image_size=16, epochs=1, profile=False)
    resnet = acclimate.train(source, backbone=BACKBONE, image_size=224)
    run = acclimate.adapt(resnet, target, work / "run")
    deployments = [
        ("ResNet-18", acclimate.deploy(resnet, work / "resnet"), files),
        ("the teacher's model", acclimate.deploy(run.path / "teacher-model", work / "teacher", force=True), files[::3]),
    ]
    odd_files = odd_copies(files[:: 40 if options.small else 20], work / "odd")

    print(f"With {options.threads} threads.\n\n| measure | figure | target |\n|---|---|---|")
    for network, deployed, some in deployments:
        name = f"{network}, {deployed.precision}"
        measure_speed(name, deployed.path, some)
        measure_start(name, deployed.path)
        measure_one_file(name, deployed.path, files[0])
        compare_labels(name, deployed.path, odd_files)
    measure_memory(acclimate.deploy(tiny, work / "tiny").path, sorted(files, key=os.path.getsize)[:20])
    promote_under_load(work / "resnet", run.path / "teacher-model", files)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
