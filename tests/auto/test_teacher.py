import pytest
import torch
from support import shape_images, tiny_transformer

import acclimate
from acclimate._data.images import open_images
from acclimate._engine.runtime import get_runtime
from acclimate._frozen import teacher
from acclimate._frozen.teacher import Teacher
from acclimate._models.hub import fetch


@pytest.fixture
def loads(monkeypatch, empty_cache):
    names = []
    monkeypatch.setattr(teacher, "fetch", lambda name: names.append(name) or fetch(name))
    return names


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_teacher_is_loaded_only_for_new_images_or_new_files(precision, shapes, loads, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
    tiny_transformer(folder := tmp_path / "teacher", "dinov2")
    images, student = open_images(shape_images(6, seed=0)[0]), acclimate.load(shapes.model)._classifier

    def seen(rows):
        made = Teacher(str(folder), get_runtime("cpu"))
        return made.space, made.features(images.subset(rows), student)

    space, first = seen([0, 1, 2])
    assert (again := seen([0, 2]))[0] == space
    assert torch.equal(again[1], first[[0, 2]])
    assert len(loads) == 1
    assert torch.equal(seen([0, 5])[1][0], first[0])
    assert len(loads) == 2

    network = fetch(str(folder)).network
    network.layernorm.bias.data += 1
    network.save_pretrained(folder)
    new_space, changed = seen([0, 1, 2])
    assert new_space != space
    torch.testing.assert_close(changed, first + 1)


@pytest.mark.usefixtures("brief_teaching")
def test_a_warm_run_that_never_loads_its_teacher_gives_the_same_model(shapes, loads, tmp_path):
    tiny_transformer(folder := tmp_path / "teacher", "dinov2")
    cold, warm = (acclimate.adapt(shapes.model, shapes.target, teacher=folder, budget=0) for _ in range(2))
    assert len(loads) == 1
    assert warm.model.id == cold.model.id
    assert (warm.predictions.probabilities == cold.predictions.probabilities).all()
