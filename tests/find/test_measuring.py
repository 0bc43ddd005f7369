"""`evaluate`, `drift` and the page's check, for a rare class."""

import json

import numpy as np
import pytest
import torch
from support import give, parts, updated

import acclimate
from acclimate._cli.evaluation_text import evaluation_text
from acclimate._data.images import open_images
from acclimate._data.tables.answers import Answer
from acclimate._label.recording import Changes
from acclimate._label.session import Session
from acclimate._models.alarm import FEWEST_FINDS
from acclimate._runs.training_labels import answers_that_teach


def scorer(threshold):
    """It raises an alarm where the one feature passes the threshold."""
    layer = torch.nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.tensor([[1.0], [0.0]]), "bias": torch.tensor([-threshold, 0.0])})
    return acclimate.wrap(layer, classes=["crack", "good"])


# Twenty good parts score 1 to 20, and four cracks lie among and above them.
RANKED = np.array([*range(1, 21), 10.5, 18.5, 19.5, 21], dtype=np.float32)[:, None], ["good"] * 20 + ["crack"] * 4


def test_the_figures_of_a_ranking():
    result = acclimate.evaluate(scorer(18.2), RANKED, find="crack")
    found = result.detection
    assert (found.recall, found.false_alarms, found.recall_at_rate) == (0.75, 0.1, 0.5)
    assert found.roc_auc == pytest.approx((10 + 18 + 19 + 20) / 80)
    assert found.average_precision == pytest.approx((1 + 2 / 3 + 3 / 5 + 4 / 14) / 4)
    assert result.precision == {"crack": 3 / 5, "good": 18 / 19}
    assert result.commonest_class_accuracy == 20 / 24
    assert acclimate.evaluate(scorer(18.2), RANKED, find="crack", false_alarms="10%").detection.recall_at_rate == 0.75


def test_a_model_is_not_called_better_without_the_class_that_it_lost():
    result = acclimate.evaluate(scorer(20.5), RANKED, against=scorer(0.5))
    assert result.against.lost_classes == ["crack"]
    assert result.rare_classes == ["crack"]
    text = evaluation_text(result)
    assert "finds fewer of “crack” (25% against 100%). In accuracy alone it is better" in text
    assert "--find crack" in text
    assert "Always answering “good” would score 83.3%" in text
    text = evaluation_text(acclimate.evaluate(scorer(20.5), RANKED, against=scorer(0.5), find="crack"))
    assert "Of 1,000 such images, 167 are ones to find" in text
    assert "--find" not in text


def test_images_of_one_kind_give_the_figure_that_they_can():
    found = acclimate.evaluate(scorer(18.2), (RANKED[0][:20], RANKED[1][:20]), find="crack").detection
    assert (found.recall, found.false_alarms, found.roc_auc) == (None, 0.1, None)


def test_drift_tells_a_surge_from_a_usual_day_and_from_a_new_camera(line):
    def batches(share, site):
        return [acclimate.drift(line.run.model, parts(100, 20 + day, share, site)[0]) for day in range(10)]

    usual = batches(0.05, 2)
    assert not any(each.surged or each.drifted for each in usual)
    assert all(each.sought_interval[0] <= 0.05 <= each.sought_interval[1] for each in usual)
    none = acclimate.drift(line.run.model, parts(100, 20, 0, 2)[0])
    assert none.sought_interval[0] == 0
    assert all(each.drifted and not each.surged for each in batches(0.05, 4))
    surges = batches(0.25, 2)
    assert sum(each.surged and each.sought_interval[0] < 0.22 < each.sought_interval[1] for each in surges) >= 9
    assert "“0” has become much commoner at “site-1”" in surges[0].verdict


def test_a_surge_exits_4(line, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate._api.drift.as_model", lambda _: line.run.model)
    for share, status in ((0.05, 0), (0.4, 4)):
        np.save(tmp_path / "today.npy", parts(100, 9, share, site=2)[0])
        shown = cli("drift", "model", tmp_path / "today.npy", "--json")
        assert shown.code == status
        assert json.loads(shown.out)["surged"] == bool(status)


@pytest.mark.parametrize(
    ("given", "is_bulk", "checked", "taught"),
    [
        ("crack", False, "good", "crack"),
        ("crack", True, "good", "good"),
        ("crack", True, "", "crack"),
        ("", False, "good", "good"),
    ],
)
def test_an_answer_outranks_the_check_which_outranks_bulk_and_a_skip_erases_nothing(given, is_bulk, checked, taught):
    rows = answers_that_teach([Answer(0, "a.png", given, "a", is_bulk=is_bulk)], [Answer(0, "a.png", checked, "a")])
    assert rows[-1].label == taught


def test_the_check_measures_the_recall_and_the_run_records_it(line, tmp_path, monkeypatch):
    points, labels = line.target
    acclimate.adapt(line.model, points, tmp_path, source=line.source, find="0")
    monkeypatch.setattr("acclimate._label.session.find_images", lambda *_: open_images(points))
    monkeypatch.setattr("acclimate._label.updating._start", lambda *_: line.model)
    session = Session(tmp_path)
    pictures = session.run.pictures
    truth = dict(zip(pictures.places, map(str, labels[pictures.images.rows]), strict=True))
    first, *rest = session.run.sample.to_ask(session.run.answers())[:120]
    give(session, "check", first, truth[first])
    assert session.state()["check"]["done"] == 1
    assert json.loads((tmp_path / "run.json").read_text())["measured"]["found"] < FEWEST_FINDS
    session.record(Changes(mode="check", changes=[{"image": image, "label": truth[image]} for image in rest]))
    # Labels in bulk, however wrong, leave the measurement alone.
    unchecked = [image for image in truth if image not in (first, *rest)]
    session.record(Changes(mode="bulk", changes=[{"image": image, "label": "0"} for image in unchecked]))
    assert session.state()["check"]["done"] == 120
    session.record(Changes(mode="bulk", changes=[{"image": image, "label": None, "was": "0"} for image in unchecked]))
    figures = json.loads((tmp_path / "run.json").read_text())["measured"]
    later = acclimate.evaluate(line.run.model, line.later).detection
    # A random sample of this size would hold six.
    assert figures["images"] == 120
    assert figures["found"] >= 20
    for name in ("recall", "false_alarms"):
        low, high = figures["after"][name]["interval"]
        assert low < getattr(later, name) < high
    assert figures["before"]["false_alarms"]["interval"][0] > 0.2 > figures["after"]["false_alarms"]["interval"][1]
    recorded = acclimate.history(tmp_path).steps[-1]["measurements"]["check"]["recall"]
    assert json.loads(json.dumps(recorded)) == figures["after"]["recall"]
    again = acclimate.adapt(line.model, points, tmp_path, source=line.source, find="0", force=True)
    assert json.loads(json.dumps(again.measured["after"])) == figures["after"]
    assert again.measured["images"] == 120

    # The check's finds teach the next model, whose own check starts afresh.
    assert not updated(session)["error"]
    state = session.state()
    assert session.run.result.find.found == figures["found"] == state["found"]
    assert state["check"]["done"] == 0
    assert json.loads((tmp_path / "run.json").read_text())["measured"] is None
