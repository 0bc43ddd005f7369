"""The commands on video, and what they keep on one side of a split."""

import csv
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from clips import noise, write_clip
from PIL import Image
from reasons import reasons_of
from support import SHAPES, give, grainy, shape_images, updated

import acclimate
from acclimate import Reading
from acclimate._analysis.checks import check_rows
from acclimate._analysis.metrics import paired_interval, paired_p_value, wilson_interval
from acclimate._analysis.sequential import accuracy_interval
from acclimate._data.formats.samples import UnreadableImageError
from acclimate._data.formats.video import Clip
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.labels.opinion_tables import read_opinion
from acclimate._data.places import Place
from acclimate._groups import groups_of
from acclimate._label.session import Session
from acclimate._runs.answers import Answers
from acclimate._runs.check import RandomSample
from acclimate._runs.confirming import Disagreements
from acclimate._runs.folder import RunFolder

ALONE = {"teacher": None, "namer": None, "device": "cpu"}
PICTURES, LABELS = grainy(*shape_images(96, seed=1, shifted=True))


@pytest.fixture(scope="module")
def model(shapes):
    return acclimate.load(shapes.model)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    """A run on every other frame of six clips."""
    root = tmp_path_factory.mktemp("project")
    for number, pictures in enumerate(np.split(PICTURES, 6)):
        write_clip(root / f"clips/{number}.mov", pictures, rate=2)
    return acclimate.adapt(model, root / "clips", root / "run", **ALONE)


def rows_of(table):
    with table.open() as file:
        return list(csv.DictReader(file))


def places_of(run, rows):
    names = {row: name for name, row in RunFolder.open(run.path).request.listed}
    return [Place.of(names[row]) for row in rows]


def clips_of(run, rows):
    return {place.file for place in places_of(run, rows)}


def test_predict_gives_each_frame_its_time_and_its_picture_s_answer(model, shapes, cli, tmp_path):
    Image.fromarray(PICTURES[0]).save(tmp_path / "a.png")
    write_clip(tmp_path / "b.mov", PICTURES[1:41], rate=4)
    header, *rows = csv.reader(cli("predict", shapes.model, tmp_path, "--fps", 4).out.splitlines())
    assert header == ["path", "seconds", "label", "confidence"]
    assert [row[1] for row in rows] == ["", *(str(number / 4) for number in range(40))]
    assert [float(row[3]) for row in rows] == pytest.approx(model.predict(PICTURES[:41]).confidences, abs=1e-5)


def test_the_suggested_command_reads_what_the_run_read_after_an_update_too(model, cli, tmp_path, brief_teaching):
    for number, pictures in enumerate(np.split(PICTURES[:36], 3)):
        write_clip(tmp_path / f"{number}.mov", pictures, rate=2)
    (tmp_path / "bad.png").touch()
    (tmp_path / "all.csv").write_text("path,split\n0.mov,test\n1.mov,train\n2.mov,test\nbad.png,test\n")
    reading = Reading(fps=2, split="test")
    run = acclimate.adapt(model, tmp_path / "all.csv", tmp_path / "run", reading=reading, skip_bad=True, **ALONE)
    session = Session(run.path)
    assert updated(session)["is_updated"]
    session.state()
    _, *arguments, _, _ = shlex.split(session.run.view(None).serving_command("model"))
    assert arguments[3:] == ["--fps", "2", "--split", "test", "--skip-bad"]
    predicted = csv.DictReader(cli(*arguments).out.splitlines())
    assert [(row["path"], float(row["seconds"])) for row in predicted] == list(
        zip(run.predictions.paths, run.predictions.seconds, strict=True)
    )


def test_predict_decodes_no_further_than_it_has_answered(model, tmp_path, monkeypatch):
    made = []
    picture = Clip.picture
    monkeypatch.setattr(Clip, "picture", lambda *given: made.append(1) or picture(*given))
    next(model.stream(write_clip(tmp_path / "a.mov", PICTURES)))
    assert len(made) == 32


def test_a_clip_s_answer_is_the_mean_of_its_frames(model, tmp_path):
    clips = [write_clip(tmp_path / "a.mov", PICTURES[:40]), write_clip(tmp_path / "b.mov", PICTURES[40:42])]
    found = acclimate.predict(model, tmp_path, per_clip=True)
    assert found.to_csv().startswith("path,label,confidence\n")
    assert found.paths == list(map(str, clips))
    assert found.probabilities[0] == pytest.approx(model.predict(PICTURES[:40]).probabilities.mean(0), abs=1e-5)


def test_a_clip_that_turns_out_to_be_damaged_gets_no_answer(model, tmp_path, monkeypatch):
    def failing(clip, found):
        if found.seconds > 35:
            raise UnreadableImageError("it is damaged")
        return Image.fromarray(PICTURES[0])

    monkeypatch.setattr(Clip, "picture", failing)
    clips = [write_clip(tmp_path / "a.mov", PICTURES[:40]), write_clip(tmp_path / "b.mov", PICTURES[:2])]
    found = acclimate.predict(model, tmp_path, per_clip=True, skip_bad=True)
    assert (found.paths, found.skipped) == ([str(clips[1])], {str(clips[0]): "it is damaged"})


def test_a_table_of_predictions_for_frames_serves_as_the_model(tmp_path):
    clip = write_clip(tmp_path / "a.mov", PICTURES[:9])
    rows = "".join(f"a.mov,{second},{second % 2},{1 - second % 2}\n" for second in range(9))
    (tmp_path / "said.csv").write_text(f"path,seconds,odd,even\n{rows}")
    images = open_images(clip)
    opinion = read_opinion(tmp_path / "said.csv", images, None, Reading())
    said = [opinion.classes[opinion.logits[images.hashes[index]].argmax()] for index in images.given_order]
    assert said == ["even", "odd"] * 4 + ["even"]


def test_no_question_is_from_a_clip_of_the_check(run):
    checked = clips_of(run, check_rows(run._result))
    to_teach = {row["path"] for row in rows_of(run.path / "label-next.csv")}
    to_confirm = clips_of(run, Disagreements(run._result).rows)
    assert (len(checked), len(to_teach)) == (2, 4)
    assert to_confirm
    assert checked.isdisjoint(to_teach | to_confirm)


def test_the_check_counts_a_clip_once(run):
    sample = RandomSample(run._result)
    said = run._result.named(run._result.before)
    answers = replace(Answers.none(), checked={key: said[row] for key, row in sample.reserved.items()})
    assert sample.measure(answers).before.interval == accuracy_interval(2, 2)


def test_a_later_run_keeps_the_check_s_clips_out_of_training(run):
    later = acclimate.adapt(run.path, run.path.parent / "clips", reading=Reading(fps=2), **ALONE)
    result = later._result
    sample = later.model._memory.site(result.site).sample
    trained = groups_of(sample.group_keys, False)[sample.weights > 0]
    assert set(result.groups[check_rows(result)]) == set(run._result.groups[check_rows(run._result)])
    assert set(result.groups[check_rows(result)]).isdisjoint(trained)


def test_a_moved_run_finds_its_frames_for_answers_and_explanations(run, model, tmp_path):
    moved = shutil.copytree(run.path.parent, tmp_path / "moved") / "run"
    session = Session(moved)
    image = next(key for key in session.run.result.ids if key not in session.run.sample.reserved)
    give(session, "teach", image, SHAPES[0])
    (answer,) = rows_of(moved / "label-answers.csv")
    (tmp_path / "one.csv").write_text(f"path,seconds,label\n{answer['path']},{answer['seconds']},{SHAPES[0]}\n")
    assert open_labelled(tmp_path / "one.csv").images.hashes == [bytes.fromhex(image)]
    (explained,) = acclimate.explain(model, tmp_path / "one.csv", tmp_path / "why")
    assert explained.seconds == float(answer["seconds"])


def test_confirm_reads_answers_by_their_times(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    header, first, *_ = (copy / "confirm.csv").read_text().splitlines()
    (copy / "confirm.csv").write_text(f"{header}\n{first.replace('.0,', ',')}{SHAPES[1]}\n")
    acclimate.confirm(copy)
    asked = run._result.ids[Disagreements(run._result).rows[0]]
    assert [row["content_hash"] for row in rows_of(copy / "label-answers.csv")] == [asked]


def test_one_clip_is_checked_on_stretches_of_time(model, tmp_path, brief_teaching):
    run = acclimate.adapt(model, write_clip(tmp_path / "a.mov", PICTURES[:36]), tmp_path / "run", **ALONE)
    assert len({place.seconds // 6 for place in places_of(run, check_rows(run._result))}) == 2
    assert "few-groups" in reasons_of(run)


@pytest.mark.parametrize(("clips", "held", "is_warned"), [(3, 24, False), (1, 3, True)])
def test_train_holds_out_whole_clips_or_says_that_it_cannot(clips, held, is_warned, tmp_path, capsys):
    for number in range(3 * clips):
        write_clip(tmp_path / f"{SHAPES[number % 3]}/{number}.mov", noise(8 if clips > 1 else 6, seed=number))
    model = acclimate.train(tmp_path, backbone="small-cnn", image_size=16, epochs=1, profile=False)
    assert (model._training["held_out_images"], model._training["held_out_scenes"]) == (held, 3)
    assert ("too few clips" in capsys.readouterr().err) == is_warned


def test_evaluate_counts_a_clip_once(model, tmp_path):
    pictures, labels = shape_images(90, seed=0)
    for number, own in enumerate(np.split(pictures[labels == 0], 5)):
        write_clip(tmp_path / f"{SHAPES[number // 4]}/{number}.mov", own)
    found = acclimate.evaluate(model, tmp_path)
    assert found.per_class_intervals[SHAPES[0]] == wilson_interval(np.ones(4))


def test_copies_of_a_frame_add_no_evidence(model, tmp_path):
    pictures, labels = shape_images(18, seed=0)
    for number, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        write_clip(tmp_path / f"{SHAPES[label]}/{number}.mov", picture[None].repeat(4, 0))
    swapped = acclimate.select_classes(model, rename={SHAPES[0]: SHAPES[1], SHAPES[1]: SHAPES[0]})
    found = acclimate.evaluate(model, tmp_path, against=swapped, find=SHAPES[0])
    assert (found.against.wins, found.against.losses) == (48, 0)
    assert found.against.interval == pytest.approx(paired_interval(12, 0, 18))
    assert found.against.p_value == paired_p_value(12, 0)
    assert found.detection.recall_interval == wilson_interval(np.ones(6))
    assert found.detection.false_alarms_interval == wilson_interval(np.zeros(12))


def test_diagnose_takes_no_neighbour_from_the_same_clip(model, tmp_path):
    pictures, labels = shape_images(18, seed=0)
    for label, name in enumerate(SHAPES):
        write_clip(tmp_path / f"{name}/clip.mov", pictures[labels == label][:1].repeat(4, 0))
    assert acclimate.diagnose(model, tmp_path)["neighbour_agreement"] == 0


def test_a_search_on_a_few_clips_that_score_apart_takes_their_highest_score_and_warns(model, tmp_path):
    for label in range(3):
        for half, pictures in enumerate(np.array_split(PICTURES[label == LABELS], 2)):
            write_clip(tmp_path / f"{label}-{half}.mov", pictures)
    run = acclimate.adapt(model, tmp_path, find=SHAPES[0], false_alarms=0.025, **ALONE)
    alarm = run.model._classifier.alarm
    (scores,) = alarm.sites.values()
    assert scores.design_effect > 3
    assert alarm.threshold == pytest.approx(max(scores.others), abs=0.002)
    assert reasons_of(run)["threshold-few-groups"]["needed"] == 44
    assert any("Adapt to more clips" in warning for warning in run.warnings)
