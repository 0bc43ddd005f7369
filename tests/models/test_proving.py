"""Finding a wrong preprocessing: by `import --check`, and where `profile` or `adapt` meets a model near chance."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from reasons import reasons_of
from support import tiny_timm, write_folders

import acclimate
from acclimate._models.importing import trial

CLASSES = ["dark red", "light red", "dark blue"]
CENTRES = np.array([[120, 40, 40], [230, 150, 150], [40, 40, 140]])
TRUE = {"mean": [0], "std": [1 / 255], "bgr": True}
QUICK = {"backbone": "small-cnn", "teacher": None, "method": "adabn"}


def pictures(labels):
    colours = CENTRES[labels] + np.random.default_rng(0).integers(-6, 7, (len(labels), 3))
    return np.tile(colours[:, None, None], (1, 8, 8, 1)).astype(np.uint8)


def nearest_colour(path, white=255):
    """It takes BGR pixels from 0 to `white`, and gives the nearest of the three colours."""
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> net (float[n,3,8,8] x) => (float[n,3] y)'
        "{ mean = ReduceMean<axes = [2, 3], keepdims = 0>(x)  y = Gemm(mean, w, b) }"
    )
    layer = {"w": CENTRES[:, ::-1].T / 2000 * 255 / white, "b": -np.square(CENTRES).sum(1) / 4000}
    model.graph.initializer.extend(numpy_helper.from_array(each.astype("f"), name) for name, each in layer.items())
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return nearest_colour(tmp_path_factory.mktemp("vendor") / "a.onnx")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    labels = np.arange(18) % 3
    return write_folders(tmp_path_factory.mktemp("labelled"), pictures(labels), labels, CLASSES)


@pytest.fixture
def no_student(monkeypatch):
    from acclimate._adapt import black_box

    monkeypatch.setattr(black_box, "_IMITATING", {"loop.epochs": 1, "loop.min_steps": 1, "loop.max_steps": 1})


def test_the_check_takes_a_clear_winner_and_shows_the_scores(file, labelled, tmp_path, cli):
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    result = cli("import", file, "--classes", tmp_path / "classes.txt", "--check", labelled, "-o", tmp_path / "m")
    assert "* 100.0%  --mean 0 --std 0.00392157 --bgr" in result.err
    assert "%  as it was imported" in result.err
    assert "Warning" not in result.err
    assert acclimate.evaluate(tmp_path / "m", labelled).accuracy == 1


def test_flags_are_kept_with_a_warning_only_if_they_lose(file, labelled, capsys):
    kept = acclimate.import_model(file, classes=CLASSES, check=labelled, mean=[0.5], std=[0.5]).preprocessing
    assert kept.mean == kept.std == (0.5,) * 3
    assert "but they lose" in capsys.readouterr().err
    found = acclimate.import_model(file, classes=CLASSES, check=labelled, bgr=True).preprocessing
    assert found.std == (1 / 255,) * 3
    assert "Warning" not in capsys.readouterr().err


def test_too_few_images_change_nothing(file, capsys):
    labels = np.arange(3)
    model = acclimate.import_model(file, classes=CLASSES, check=(pictures(labels), np.array(CLASSES)[labels]))
    assert model.preprocessing.mean == (0.485, 0.456, 0.406)
    assert "may be luck" in capsys.readouterr().err
    with pytest.raises(acclimate.UsageError, match="two or more classes"):
        acclimate.import_model(file, classes=CLASSES, check=(pictures(labels * 0), [CLASSES[0]] * 3))


@pytest.mark.parametrize("places", [[1, 2, 0], [1, 0, 2]])
def test_a_wrong_order_of_classes_is_refused_with_the_right_one(places, file, labelled):
    options = {"classes": [CLASSES[place] for place in places], "check": labelled, **TRUE}
    with pytest.raises(acclimate.UsageError, match=f"in this order: {', '.join(CLASSES)}."):
        acclimate.import_model(file, **options)
    insisted = acclimate.import_model(file, arch_options={"check_order": False}, **options)
    assert insisted.classes == options["classes"]
    assert insisted.preprocessing.bgr


def test_a_reading_option_that_matches_nothing_in_the_check_is_refused(file, labelled):
    with pytest.raises(acclimate.UsageError, match="--label-column matches nothing"):
        acclimate.import_model(file, classes=CLASSES, check=labelled, reading=acclimate.Reading(label_column="kind"))


def test_one_answer_for_all_is_chance_however_rare_the_other_class():
    labels = np.array([0] * 55 + [1] * 5)
    marking = trial.BalancedAccuracy(labels)
    assert marking.score(labels * 0) == 0.5
    assert marking.is_clearly_better(labels, labels * 0)
    assert not marking.is_clearly_better(np.r_[labels[:-1], 0], np.r_[labels[:-4], [0] * 4])
    assert np.bincount(np.r_[[0] * 900, labels][trial.few_of_each(np.r_[[0] * 900, labels])]).tolist() == [55, 5]


@pytest.mark.parametrize("given", ["source", "labelled"])
def test_adapt_names_the_preprocessing(given, file, labelled, no_student):
    run = acclimate.adapt(acclimate.import_model(file, classes=CLASSES), labelled, **{given: labelled}, **QUICK)
    assert "scores 100% with --mean 0 --std 0.00392157 --bgr" in run.warnings[0]


@pytest.mark.parametrize(("white", "std", "sign"), [(255, 1, "too small"), (1, 1 / 255, "too large")])
def test_adapt_doubts_a_collapse_without_labels(white, std, sign, labelled, tmp_path, no_student):
    model = acclimate.import_model(nearest_colour(tmp_path / "a.onnx", white), classes=CLASSES, mean=[0], std=[std])
    assert f"input range seems {sign}" in acclimate.adapt(model, labelled, **QUICK).warnings[0]


def test_a_sound_model_is_not_tried_in_other_ways_even_on_one_class(tmp_path, labelled, monkeypatch, no_student):
    monkeypatch.delattr(trial.TrialLogits, "run")
    model = acclimate.import_model(nearest_colour(tmp_path / "a.onnx", 1), classes=CLASSES, mean=[0], std=[1], bgr=True)
    for images, source in ((labelled, labelled), (pictures([0] * 12), None)):
        assert "reading" not in reasons_of(acclimate.adapt(model, images, source=source, **QUICK))


def test_profile_names_the_preprocessing(file, labelled, tmp_path, capsys):
    tiny_timm(tmp_path)
    acclimate.profile(acclimate.import_model(file, classes=CLASSES), labelled, teacher=tmp_path)
    assert "Warning: The model's preprocessing is probably wrong. On the source images" in capsys.readouterr().err


def test_crops_that_tie_are_told_apart_by_their_loss(file):
    labels = np.arange(18) % 3
    framed = pictures(labels)
    # Only the sides, which a crop drops, make each picture its whole colour.
    framed[:, :, 2:6] = 0.7 * framed[:, :, 2:6] + 0.3 * CENTRES.mean(0)
    check = framed.repeat(2, axis=2), np.array(CLASSES)[labels]
    assert acclimate.import_model(file, classes=CLASSES, check=check, **TRUE).preprocessing.squash
    assert not acclimate.import_model(file, classes=CLASSES, check=check, squash=False, **TRUE).preprocessing.squash


def test_a_tie_that_the_loss_does_not_break_is_stated(file, labelled, capsys):
    acclimate.import_model(file, classes=CLASSES, check=labelled, resize=8, **TRUE)
    assert "do not rule out `--squash` (100.0%), `--pad 0` (100.0%)" in capsys.readouterr().err


def test_the_check_finds_padding(tmp_path):
    labels = np.arange(18) % 3
    check = pictures(labels)[:, :2], np.array(CLASSES)[labels]
    # It knows the colours as they are with three parts of black.
    file = nearest_colour(tmp_path / "a.onnx", white=255 / 4)
    assert acclimate.import_model(file, classes=CLASSES, check=check, **TRUE).preprocessing.pad == (0, 0, 0)
