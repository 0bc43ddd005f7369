"""A box that is labelled `(unknown)` teaches the next model to drop such boxes, under the defaults."""

import csv
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from box_files import as_table, write, write_detections
from reasons import reasons_of
from support import give, tiny_timm

import acclimate
from acclimate._cli.evaluation_text import evaluation_text
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.space import Space
from acclimate._core.unknown import find_unknowns
from acclimate._data.places import Place
from acclimate._label.session import Session
from acclimate._label.updating import update

FALSE = "(unknown)"


def camera(root, seed, label=None):
    """The tables of a camera's `detections` and of their `truth`, and the true label of each box by its name."""
    detected, truth = write_detections(root, seed, label)
    labels = {Place(str(root / box.frame), box.box).name: box.label for box in truth}
    truth_table = as_table(root, truth).rename(root / "truth.csv")
    return SimpleNamespace(detections=as_table(root, detected), truth=truth_table, labels=labels, boxes=truth)


def shares(model, scene):
    result = acclimate.evaluate(model, scene.truth)
    return result.false_dropped, result.true_kept


@pytest.fixture(scope="module", params=["three classes", "one class"])
def taught(request, shapes, tmp_path_factory):
    """A run before any answer, and after 16 on the page: of a trained model, or of a detector of one class."""
    root = tmp_path_factory.mktemp("false")
    label = "bar" if request.param == "one class" else None
    today = camera(root / "today", 1, label)
    tiny_timm(root / "teacher")
    options = {"teacher": root / "teacher", "namer": None}
    given = {"model": today.detections, "backbone": root / "teacher"} if label else {"model": shapes.model}
    first = acclimate.adapt(images=today.detections, output=root / "first", **given, **options)
    session = Session(shutil.copytree(root / "first", root / "run"))
    for _ in range(16):
        image = session.state()["teach"]["queue"][0]["id"]
        give(session, "teach", image, today.labels[session.run.pictures.paths[image]])
    update(session.run, None, "cpu")
    later = camera(root / "later", 2, label)
    return SimpleNamespace(first=first, run=root / "run", today=today, later=later, given=given, options=options)


def test_nothing_is_dropped_without_a_label(taught):
    assert shares(taught.first.model, taught.later) == (0, 1)
    assert shares(taught.first.teacher_model, taught.later) == (0, 1)
    assert not any(FALSE in text for text in [*taught.first.warnings, taught.first.verdict])


@pytest.mark.parametrize("model", ["model", "teacher-model"])
def test_the_pages_answers_teach_both_models(taught, model):
    assert min(shares(taught.run / model, taught.later)) >= 0.8


def test_a_dropped_false_box_is_a_win(taught, tmp_path):
    run = shutil.copytree(taught.run, tmp_path / "run")
    header, *rows = csv.reader((run / "confirm.csv").read_text().splitlines())
    rows = [[*row[:5], taught.today.labels[f"{row[0]}#box={','.join(row[1:5])}"]] for row in rows]
    write(run / "confirm.csv", "\n".join(map(",".join, [header, *rows])))
    assert acclimate.confirm(run).confirmed


def test_a_few_labels_in_a_table_are_enough_and_hold_at_another_site(taught, tmp_path):
    few = as_table(taught.today.truth.parent / "few", taught.today.boxes[37:43])
    few = few.rename(taught.today.truth.with_name("few.csv"))
    run = acclimate.adapt(images=taught.today.detections, labelled=few, site="here", **taught.given, **taught.options)
    assert min(shares(run.model, taught.later)) >= 0.8
    elsewhere = acclimate.adapt(run.model, taught.later.detections, site="there", **taught.options)
    assert min(shares(elsewhere.model, taught.later)) >= 0.8
    assert min(shares(elsewhere.teacher_model, taught.later)) >= 0.8


def test_unknown_may_be_asked_for(taught):
    run = acclimate.adapt(taught.run, taught.later.detections, unknown=True, **taught.options)
    assert run.model.classes.count(FALSE) == 1
    assert "faulty-frames" not in reasons_of(run)


def test_evaluate_counts_what_goes_and_what_stays(taught):
    text = evaluation_text(acclimate.evaluate(taught.first.model, taught.later.truth))
    assert "It drops 0 of the 20 false detections (0.0%), and keeps 40 of the 40 true ones (100.0%)." in text


def test_a_label_overrules_the_given_model_among_its_look_alikes_only():
    groups = torch.arange(3).repeat_interleave(10)
    features = torch.eye(3)[groups] + 0.05 * torch.randn(30, 3, generator=torch.Generator().manual_seed(0))
    evidence = Evidence((Opinion("model", torch.zeros(30, 1), "model"),), Space(features), dropped=groups == 0)
    assert torch.equal(find_unknowns(evidence).rejected, groups == 0)
    assert torch.equal(find_unknowns(replace(evidence, unknown_rows=torch.tensor([10]))).rejected, groups < 2)
    assert not find_unknowns(evidence.with_labels(torch.tensor([0]), torch.tensor([0]))).rejected.any()
