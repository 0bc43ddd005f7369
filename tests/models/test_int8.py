"""ONNX files in int8, the tops and the cached backbones that all files share, and the file that is served."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from onnx import numpy_helper
from support import SHAPES, grainy, randomise_statistics, shape_images
from torch import nn

import acclimate
from acclimate._data.images import open_images
from acclimate._deploy.served_file import write_served
from acclimate._engine import onnx_graph
from acclimate._engine.onnx_export import int8, writing
from acclimate._engine.onnx_export.top import add_top
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._models.alarm import Alarm, SiteScores
from acclimate._models.architectures import Architecture
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site, Status
from acclimate._models.top import Top, TopShape
from acclimate._models.trunk import Trunk

PICTURES = grainy(*shape_images(36, seed=0))[0]
INPUTS = torch.randn(4, 3, 24, 32, generator=torch.Generator().manual_seed(0))
STEPS = acclimate.Preprocessing(size=(24, 32), squash=True, mean=(0.5,) * 3, std=(0.25,) * 3)


def on_dinov2(patches=False):
    """A classifier on a tiny DINOv2, whose inputs are not of the size that its positions are for."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 40, "patch_size": 8}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, initializer_range=0.1))
    architecture = Architecture(
        library="transformers", name="dinov2", config=sizes, pools_patches=patches, was_teacher=True
    )
    top = Top(TopShape(inputs=96 if patches else 32), len(SHAPES))
    return Classifier(Trunk(randomise_statistics(network), architecture), top, SHAPES, STEPS)


def exported(classifier, folder, **options):
    return acclimate.export(acclimate.Model(classifier), folder / "a.onnx", int8=True, **options)


def logits_of(file, inputs=INPUTS):
    return onnxruntime.InferenceSession(file).run(["logits"], {"images": inputs.numpy()})[0]


@pytest.mark.parametrize(
    "shape",
    [
        {"neck": 5, "relu": True, "head": "two-layer"},
        {"neck": 5, "head": "weight-norm", "gate": "target"},
        {"oddness": 2},
        {"groups": (2, 0, 1, 0, 2)},
    ],
)
def test_a_top_is_written_as_it_computes(shape):
    torch.manual_seed(0)
    top = Top(TopShape(inputs=12, **shape), 3).eval()
    for name, values in top.state_dict().items():
        if values.is_floating_point():
            values.uniform_(*((0.5, 1.5) if name.endswith(("var", "spread", "deviation")) else (-0.3, 0.3)))
    graph, rows = onnx_graph.Graph("top"), torch.randn(6, 12)
    both = graph.node("Concat", *add_top(graph, "rows", top), axis=1)
    session = graph.session(onnx_graph.floats("rows", [6, 12]), onnx_graph.floats(both, [6, None]))
    expected = torch.cat(top(rows), 1).detach()
    np.testing.assert_allclose(session.run(None, {"rows": rows.numpy()})[0], expected, atol=1e-5)


@pytest.mark.parametrize("patches", [False, True])
def test_without_the_rounding_the_file_is_exact(patches, tmp_path, monkeypatch):
    def unrounded(graph, rows, weight, bias):
        return graph.node("Add", graph.node("MatMul", rows, weight.T.contiguous()), bias)

    monkeypatch.setattr(onnx_graph.Graph, "linear", unrounded)
    classifier = on_dinov2(patches)
    np.testing.assert_allclose(logits_of(exported(classifier, tmp_path)), classifier(INPUTS).detach(), atol=1e-4)


@pytest.fixture(scope="module", params=["dinov2", "traced"])
def rounded(request, tmp_path_factory):
    """A classifier, and its int8 file as a processor with VNNI writes it."""
    classifier = on_dinov2()
    if request.param == "traced":
        # Its rows of pixels are its tokens.
        layers = nn.Flatten(1, 2), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 2), nn.Flatten(), nn.Linear(144, 3)
        classifier = acclimate.wrap(nn.Sequential(*layers), SHAPES, preprocessing=STEPS)._classifier
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_graph, "has_vnni", lambda: True)
        return classifier, exported(classifier, tmp_path_factory.mktemp("int8"))


def test_it_is_valid_and_says_that_it_is_int8(rounded):
    onnx.checker.check_model(rounded[1], full_check=True)
    assert onnxruntime.InferenceSession(rounded[1]).get_modelmeta().custom_metadata_map["precision"] == "int8"


def test_its_weights_cannot_overflow_a_processor_without_vnni(rounded):
    (scan,) = (node for node in onnx.load(rounded[1]).graph.node if node.op_type == "Scan")
    arrays = map(numpy_helper.to_array, onnx.helper.get_node_attr_value(scan, "body").initializer)
    assert max(np.abs(array).max() for array in arrays if array.dtype == np.int8) == 63


def test_no_answer_depends_on_the_batch(rounded):
    beside_bright_ones = torch.cat([INPUTS[:1], 100 * INPUTS[1:]])
    np.testing.assert_allclose(logits_of(rounded[1], beside_bright_ones)[:1], logits_of(rounded[1], INPUTS[:1]), 1e-5)


def test_it_opens_again_with_nearly_the_same_answers(rounded):
    classifier, file = rounded
    expected = acclimate.Model(classifier).predict(PICTURES).probabilities
    np.testing.assert_allclose(acclimate.load(file).predict(PICTURES).probabilities, expected, atol=0.02)


def test_the_command_builds_the_preprocessing_in(tmp_path, cli, monkeypatch):
    model = acclimate.Model(on_dinov2(patches=True))
    monkeypatch.setattr("acclimate._api.export.as_model", lambda _: model)
    assert cli("export", "model", "-o", tmp_path / "a.onnx", "--int8", "--with-preprocessing").code == 0
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": PICTURES})
    np.testing.assert_allclose(found, model.predict(PICTURES).probabilities, atol=0.02)


@pytest.mark.parametrize(("name", "cause"), [("a.pt", "Only an ONNX"), ("a", "Only an ONNX"), ("a.onnx", "convolut")])
def test_what_cannot_be_int8_is_refused(name, cause, shapes, tmp_path):
    with pytest.raises(acclimate.UsageError, match=cause):
        acclimate.export(shapes.model, tmp_path / name, int8=True)
    assert not list(tmp_path.iterdir())


def test_a_wrong_backbone_is_not_written(tmp_path, monkeypatch):
    extremes = int8._extremes
    monkeypatch.setattr(int8, "_extremes", lambda *given: extremes(*given)[::-1])
    with pytest.raises(acclimate.UsageError, match="too far from those of `predict`"):
        exported(on_dinov2(patches=True), tmp_path)


def test_a_slightly_wrong_top_is_not_written(tmp_path, monkeypatch):
    classifier = on_dinov2()
    wrong = classifier.shifted(torch.tensor([0.0, 0.02, 0.0])).top
    monkeypatch.setattr(writing, "add_top", lambda graph, rows, _: add_top(graph, rows, wrong))
    with pytest.raises(acclimate.UsageError, match="differently from `predict`"):
        exported(classifier, tmp_path)


def with_threshold(spread):
    """A model that finds a class, at a site whose scores lie this far apart."""
    scores = SiteScores(others=np.linspace(-spread, 0, 200))
    return on_dinov2().scaled(10).with_alarm(Alarm(classes=("down",), false_alarms=0.05, sites={"a": scores}))


def test_a_threshold_is_exported_only_if_the_rounding_is_small_beside_its_scores(tmp_path):
    with pytest.raises(acclimate.UsageError, match="too far for its threshold"):
        exported(with_threshold(spread=0.05), tmp_path)
    assert acclimate.load(exported(with_threshold(spread=50), tmp_path)).find == ["down"]


def test_a_new_top_on_a_known_backbone_is_not_traced(shapes, tmp_path, monkeypatch):
    model = acclimate.load(shapes.model)
    acclimate.export(model, tmp_path / "first.onnx")
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: pytest.fail("traced"))
    changed = acclimate.Model(model._classifier.shifted(torch.tensor([1.0, 2, 3])))
    inputs = torch.randn(3, 3, 16, 16)
    file = acclimate.export(changed, tmp_path / "second.onnx")
    np.testing.assert_allclose(logits_of(file, inputs), changed(inputs), atol=1e-4)

    tuned = acclimate.load(shapes.model)._classifier
    next(tuned.trunk.parameters()).data += 1
    with pytest.raises(pytest.fail.Exception, match="traced"):
        acclimate.export(acclimate.Model(tuned), tmp_path / "third.onnx")


def test_a_convolutional_network_is_served_in_fp32_with_its_embeddings(shapes, tmp_path):
    model = acclimate.load(shapes.model)
    assert write_served(model, tmp_path, open_images(PICTURES)) == "fp32"
    session, inputs = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randn(3, 3, 16, 16)
    assert [output.name for output in session.get_outputs()] == ["logits", "embeddings"]
    expected = model.predict(inputs, embeddings=True).embeddings
    np.testing.assert_allclose(session.run(None, {"images": inputs.numpy()})[1], expected, atol=1e-4)


def test_load_takes_the_logits_though_the_embeddings_are_as_many(tmp_path):
    classifier = on_dinov2().with_top(Top(TopShape(inputs=32, neck=3), 3))
    options = writing.OnnxOptions(int8=True, with_preprocessing=True, with_embeddings=True)
    writing.write_onnx(classifier, "id", tmp_path / "a.onnx", options, prove=onnx.checker.check_model)
    expected = acclimate.Model(classifier).predict(PICTURES).probabilities
    np.testing.assert_allclose(acclimate.load(tmp_path / "a.onnx").predict(PICTURES).probabilities, expected, atol=0.01)


@pytest.mark.parametrize(
    ("head", "evidence", "precision"),
    [
        ("sure", "images", "int8"),
        ("sure", "memory", "int8"),
        ("sure", "teacher's memory", "int8"),
        ("sure", "none", "fp32"),
        ("tied", "images", "fp32"),
        ("tied", "memory", "fp32"),
        ("threshold", "images", "int8"),
        ("threshold", "memory", "fp32"),
    ],
)
def test_int8_is_served_only_where_the_labels_are_shown_to_hold(head, evidence, precision, tmp_path):
    classifier, images = on_dinov2(), open_images(PICTURES)
    features = Workbench("cpu").features(classifier, images)
    if head == "tied":
        # It reads only the directions in which the images hardly differ.
        weight = torch.linalg.svd(features - features.mean(0)).Vh[-4:-1]
        classifier = classifier.with_top(Top.from_linear(weight, -weight @ features.mean(0)))
    else:
        classifier = classifier.shifted(torch.tensor([9.0, 0, 0]))
    if head == "threshold":
        classifier = classifier.with_alarm(with_threshold(spread=50).alarm)
    memory = Memory()
    spaces = {"memory": own_space(classifier), "teacher's memory": classifier.trunk.identity()}
    if evidence in spaces:
        sample = Sample.of(images.hashes, torch.zeros(len(images)), {spaces[evidence]: features})
        memory = memory.with_site(Site("a", "a", Status.SERVED, sample=sample))
    model = acclimate.Model(classifier, memory=memory)
    served = write_served(model, tmp_path, images if evidence == "images" else None)
    stated = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map["precision"]
    assert (served, stated) == (precision, precision)
