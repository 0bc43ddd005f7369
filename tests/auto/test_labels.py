import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import SHAPES, accuracy, blobs, linear_model, shape_images

import acclimate
from acclimate._analysis.checks import check_rows
from acclimate._data.images import open_images
from acclimate._runs.questions import Questions

QUICK = {"teacher": None, "tune": "head", "epochs": 1}


def test_a_few_labels_rename_whole_groups_against_a_confident_model():
    points, labels = blobs(400, seed=0)
    swapped = linear_model(20 * points, np.array([1, 0, 2, 3])[labels])
    assert swapped.predict(20 * points).probabilities.max(1).min() > 0.9
    assert accuracy(swapped, (points, labels)) < 0.6
    run = acclimate.adapt(swapped, 20 * points, labelled=(20 * points[:8], labels[:8]))
    assert run.decision == "adopt"
    assert accuracy(run.model, (20 * points[8:], labels[8:])) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_two_mistaken_labels_do_not_wreck_a_run(seed, gaussians):
    points, labels = gaussians.target
    rows = np.random.default_rng(seed).permutation(240)[:12]
    given = (labels[rows] + (np.arange(12) < 2)) % 4
    run = acclimate.adapt(gaussians.model, points, labelled=(points[rows], given))
    assert accuracy(run.model, blobs(400, seed=9, shift=1)) > 0.95


def test_questions_cover_the_target_and_then_go_to_the_boundary():
    points, labels = blobs(300, seed=1)
    # Classes 0 and 1 run into each other, and every image comes with a near-identical twin.
    points[:, :2] += np.random.default_rng(0).normal(0, 1.5, (300, 2)) * (labels < 2)[:, None]
    points, labels = np.concatenate([points, points + 1e-3]), np.tile(labels, 2)
    result = acclimate.adapt(linear_model(*blobs(240, seed=0)), points)._result
    order, questions, answers = open_images(points).rows, Questions(result), {}
    for _ in range(24):
        (question,) = questions.next(answers, 1)
        answers[result.hashes[question.index].tobytes()] = int(labels[order[question.index]])
    asked = [index for index, key in enumerate(result.hashes) if key.tobytes() in answers]
    given = np.array(list(answers.values()))
    assert set(given[:6]) == {0, 1, 2, 3}
    assert (given[6:] < 2).mean() > 0.75
    assert len(set(order[asked] % 300)) == 24
    assert not set(asked) & set(check_rows(result))


def write_table(path, files):
    path.write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    return path


def labels_used(run):
    return run.details["labels"]


def test_labels_add_up_over_flags_and_rounds(shapes, cli, tmp_path):
    files = sorted(shapes.target.glob("*/*"))[::5]
    first, second, third = (
        write_table(tmp_path / f"{n}.csv", files[start : start + 4]) for n, start in enumerate((0, 3, 8))
    )
    command = ("adapt", shapes.model, shapes.target, "-o", tmp_path / "run", "--teacher", "none", "--epochs", 1)
    cli(*command, "--labelled", first, "--labelled", second)
    assert json.loads((tmp_path / "run/run.json").read_text())["labels"] == 7
    again = acclimate.adapt(shapes.model, shapes.target, tmp_path / "run", labelled=third, force=True, **QUICK)
    assert labels_used(again) == 11 == labels_used(acclimate.adapt(tmp_path / "run", shapes.target, **QUICK))
    assert labels_used(acclimate.adapt(again, shapes.target, **QUICK)) == 11
    with (tmp_path / "run/label-next.csv").open() as file:
        assert not {row["path"] for row in csv.DictReader(file)} & set(map(str, files[:7]))
    assert labels_used(acclimate.adapt(shapes.model, shapes.target, tmp_path / "run", force=True, **QUICK)) == 0

    third.write_text(f"path,label\n{files[0]},slant\n")
    refused = cli(*command, "--force", "--labelled", first, "--labelled", third)
    assert refused.code == 2
    assert "0.csv and 'slant' in" in refused.err


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
@pytest.mark.parametrize("given", ["archive", "table", "files"])
def test_labels_match_the_rows_of_an_archive_by_content(scale, given, shapes, tmp_path):
    pixels, labels = shape_images(30, seed=1, shifted=True)
    np.savez(tmp_path / "target.npz", images=pixels * scale)
    labelled = tmp_path / {"archive": "some.npz", "table": "some.csv", "files": "some"}[given]
    np.savez(tmp_path / "some.npz", images=pixels[:6] * scale, labels=labels[:6])
    (tmp_path / "some.csv").write_text("path,label\n" + "".join(f"target.npz#{n},{labels[n]}\n" for n in range(6)))
    for number in range(6):
        (tmp_path / "some" / SHAPES[labels[number]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(tmp_path / "some" / SHAPES[labels[number]] / f"{number}.png")
    result = acclimate.adapt(shapes.model, tmp_path / "target.npz", labelled=labelled, **QUICK)._result
    assert len(result.evidence.arrays["hashes"]) == 30
    assert sorted(path.rpartition("#")[2] for path, _, _ in result.labels) == list("012345")


def test_labels_settle_what_was_unsure(gaussians):
    torch.manual_seed(0)
    model, (points, labels) = acclimate.wrap(torch.nn.Linear(16, 4), classes=range(4)), gaussians.target
    run = acclimate.adapt(model, points, source=gaussians.source, labelled=(points[:16], labels[:16]), epochs=3)
    assert (run.decision, run.unreliable) == ("adopt", False)
    assert accuracy(run.model, gaussians.target) > 0.95
