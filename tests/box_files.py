"""Frames with boxes, and those boxes written in each format."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image
from support import SHAPES, shape_images

WIDTH, HEIGHT = 131, 67
# COCO's ids need not count from 1, nor without gaps.
COCO_IDS = {"across": 3, "down": 7, "slant": 8}


class Truth(NamedTuple):
    frame: str
    box: tuple[int, int, int, int]
    label: str

    @property
    def corner_and_size(self):
        left, top, right, bottom = self.box
        return [left, top, right - left, bottom - top]

    @property
    def shares(self):
        return [value / side for value, side in zip(self.corner_and_size, (WIDTH, HEIGHT) * 2, strict=True)]


def write_frames(folder, count=3, seed=1, shifted=False):
    """Frames of eight bars each, and one more that has none. Returns the boxes."""
    folder.mkdir(parents=True, exist_ok=True)
    bars, labels = shape_images(8 * count, seed, shifted)
    noise = np.random.default_rng(seed)
    boxes = []
    for number in range(count):
        frame = Image.fromarray(noise.integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8))
        for place in range(8):
            left, top = 3 + 31 * (place % 4), 5 + 31 * (place // 4)
            frame.paste(Image.fromarray(bars[8 * number + place]), (left, top))
            boxes.append(Truth(f"f{number}.png", (left, top, left + 24, top + 23), SHAPES[labels[8 * number + place]]))
        frame.save(folder / f"f{number}.png")
    Image.new("RGB", (WIDTH, HEIGHT)).save(folder / "empty.png")
    return boxes


def write_detections(folder, seed, label=None):
    """Frames with eight true boxes and four red ones. Returns those as a detector labels them, and as a person does."""
    true = [box._replace(label=label or box.label) for box in write_frames(folder, count=5, seed=seed)]
    noise = np.random.default_rng(seed)
    false = []
    for name in dict.fromkeys(box.frame for box in true):
        frame = Image.fromarray(noise.integers((200, 0, 0), (256, 60, 60), (HEIGHT + 30, WIDTH, 3), dtype=np.uint8))
        frame.paste(Image.open(folder / name))
        frame.save(folder / name)
        for place in range(4):
            false.append(Truth(name, (30 * place, HEIGHT, 30 * place + 24, HEIGHT + 23), true[len(false)].label))
    return true + false, true + [box._replace(label="(unknown)") for box in false]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def by_frame(boxes):
    frames = {name: [] for name in [*(box.frame for box in boxes), "empty.png"]}
    for box in boxes:
        frames[box.frame].append(box)
    return frames


def as_table(root, boxes):
    rows = [f"{box.frame},{','.join(map(str, box.box))},{box.label},0.9,kept\n" for box in boxes]
    return write(root / "found.csv", "".join(["path,x1,y1,x2,y2,label,confidence,note\n", *rows, "empty.png,,,,,,,\n"]))


def coco(boxes):
    ids = {name: 10 + number for number, name in enumerate(by_frame(boxes))}
    annotations = [
        {"id": number, "image_id": ids[box.frame], "category_id": COCO_IDS[box.label], "bbox": box.corner_and_size}
        for number, box in enumerate(boxes, 1)
    ]
    return {
        "info": {"note": "kept"},
        "images": [{"id": key, "file_name": name, "width": WIDTH, "height": HEIGHT} for name, key in ids.items()],
        "annotations": annotations,
        "categories": [{"id": COCO_IDS[name], "name": name} for name in sorted({box.label for box in boxes})],
    }


def as_coco(root, boxes):
    return write(root / "found.json", coco(boxes))


def megadetector(boxes):
    names = sorted({box.label for box in boxes})

    def detection(box):
        shares = [round(share, 4) for share in box.shares]
        return {"category": str(1 + names.index(box.label)), "conf": 0.9, "bbox": shares}

    return {
        "info": {"note": "kept"},
        "detection_categories": {str(number): name for number, name in enumerate(names, 1)},
        "images": [{"file": name, "detections": list(map(detection, own))} for name, own in by_frame(boxes).items()],
    }


def as_megadetector(root, boxes):
    return write(root / "found.json", megadetector(boxes))


def voc(objects, size=(WIDTH, HEIGHT), filename="old.jpg"):
    """`objects` are each a name, a box and any further XML."""
    text = f"<annotation><filename>{filename}</filename><!-- kept -->"
    text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    for name, box, *more in objects:
        corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        text += f"<object><name>{name}</name>{''.join(more)}<bndbox>{corners}</bndbox></object>"
    return text + "</annotation>"


def as_voc(root, boxes, folder="found"):
    for name, own in by_frame(boxes).items():
        write((root / folder / name).with_suffix(".xml"), voc([(box.label, box.box) for box in own]))
    return root / folder


def as_yolo(root, boxes, folder="found", has_names=True):
    names = sorted({box.label for box in boxes})
    for name, own in by_frame(boxes).items():
        lines = []
        for box in own:
            left, top, width, height = box.shares
            shares = (left + width / 2, top + height / 2, width, height)
            lines.append(f"{names.index(box.label)} {' '.join(f'{share:.6f}' for share in shares)} 0.9\n")
        write((root / folder / name).with_suffix(".txt"), "".join(lines))
    if has_names:
        write(root / folder / "classes.txt", "\n".join(names))
    return root / folder


FORMATS = [as_table, as_coco, as_megadetector, as_voc, as_yolo]
