"""The sentences of the verdict, the warnings and the notes, on made-up results. Other tests read a run's fields."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import acclimate
from acclimate._analysis.checks import Alarms, FindCheck
from acclimate._analysis.strata import Figure
from acclimate._core.deciding import Doubt
from acclimate._report.check_wording import waiting
from acclimate._report.page import render_report
from acclimate._report.view import View
from acclimate._result import Reason, Result, SearchResult, StoredEvidence, TeacherResult
from acclimate._runs.record import RunRecord

COUNT = 60
RIGHT = np.eye(2)[np.arange(COUNT) % 2]
WRONG = 1 - RIGHT
ADOPTED = Result(
    classes=["glass", "metal"],
    hashes=np.random.default_rng(0).integers(0, 256, (COUNT, 32), dtype=np.uint8),
    before=WRONG,
    after=RIGHT,
    features=RIGHT,
    neighbours=np.zeros((COUNT, 1), dtype=int),
    shares=np.array([0.5, 0.5]),
    was_judged=True,
    chosen="labels",
    candidates=[],
    unknown=np.arange(COUNT) < 12,
    # The source's row always comes before those of the other sites.
    reasons=[Reason("site-change", {"site": "source", "before": None, "after": None, "kept": True})],
)
KEPT = replace(ADOPTED, decision="keep", chosen="unchanged", after=WRONG)
UNSURE = replace(KEPT, decision="unsure", best_guess=RIGHT)
# An example of each value that a reason can have.
VALUES = {
    **{"site": "north", "like": "south", "sites": "north, south", "class": "glass", "classes": "glass, metal"},
    **{"teacher": "large", "backbone": "small", "run": "shot", "flag": "--namer none", "assumes": "usual shares"},
    **{"problem": "It cannot be loaded", "warning": "The images are very dark.", "faulty": "9 are black"},
    **{"labels": 40, "kept": 30, "most": 20, "images": 240, "searched": 120, "repeats": 7, "fewest": 10},
    **{"worth": 12, "needed": 22},
    **{"before": 0.9, "after": 0.6, "share": 0.2, "assumed": 0.5, "other": 0.1, "minutes": 12.5, "budget": 5},
}


def viewed(result):
    details = {"model_name": "sorter", "site": "depot", "date": "2026-01-02", "labels": 0}
    return RunRecord.of(result, details).view(Path("run"), None)


def with_reason(result, code, fields=VALUES):
    reason = Reason(code, {field: VALUES[field] for field in fields})
    return replace(result, reasons=[*result.reasons, reason])


def sentences_of(view):
    return {*view.verdict.splitlines(), *view.warnings, *view.notes}


def reasons_in(file):
    """The code and the fields of each `Reason` that a file makes. Fields that are computed may be any of `VALUES`."""
    if "Reason(" not in (text := file.read_text("utf-8")):
        return
    nodes = list(ast.walk(ast.parse(text)))
    # A call may choose its code on the line before.
    assigned = {node.end_lineno + 1: node.value for node in nodes if isinstance(node, ast.Assign)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name("Reason"), [code]):
                fields = ()
            case ast.Call(ast.Name("Reason"), [code, ast.Dict(keys)]):
                fields = tuple(key.value for key in keys)
            case ast.Call(ast.Name("Reason"), [code, _]):
                fields = tuple(VALUES)
            case _:
                continue
        if isinstance(code, ast.Name) and code.id.isupper():
            code = ast.Constant(getattr(acclimate._result, code.id))
        elif isinstance(code, ast.Name):
            code = assigned[node.lineno]
        yield from ((part.value, fields) for part in ast.walk(code) if isinstance(part, ast.Constant))


def test_every_reason_that_a_run_can_have_is_put_into_words_from_its_own_fields():
    source = Path(acclimate.__file__).parent
    files = [*source.glob("_adapt/**/*.py"), *source.glob("_sites/*.py")]
    reasons = {reason for file in files for reason in reasons_in(file)} | {(doubt.value, ()) for doubt in Doubt}
    assert len(reasons) > 40
    usual = sentences_of(viewed(UNSURE))
    unsaid = [code for code, fields in reasons if sentences_of(viewed(with_reason(UNSURE, code, fields))) <= usual]
    assert unsaid == []


RECALLS = {"glass": {"before": 0.5, "after": 0.9}, "metal": {"before": 0.9, "after": 0.7}}
LABELLED = replace(ADOPTED, recalls=RECALLS, evidence=StoredEvidence({"rows": np.zeros(0), "labels": np.zeros(8)}))
NAMED = replace(ADOPTED, evidence=StoredEvidence({"rows": np.zeros(0), "opinions/namer": RIGHT}))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (KEPT, "Keep your model: nothing was clearly better."),
        (UNSURE, "the adapted one is doubtful, and unconfirmed"),
        (LABELLED, "seems to lose accuracy on “metal”"),
        (with_reason(ADOPTED, "site-lost"), "seems to lose accuracy at the site “north”"),
        (with_reason(ADOPTED, "source-not-kept"), "Nothing is known of the images that your model was trained on"),
    ],
)
def test_the_headline(result, words):
    assert words in viewed(result).verdict.splitlines()[0]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("site-lost", "does worse than yours at “north”"),
        ("many-labels", "all 40 labels, but only 20"),
        ("labels-forgotten", "keeps only 30"),
        ("features-forgotten", "room to remember the images of 30"),
        ("changed-teacher", "was not used, since the teacher large has changed"),
        ("namer-unavailable", "not compared with the class names. It cannot be loaded."),
    ],
)
def test_a_warning(code, words):
    assert words in viewed(with_reason(ADOPTED, code)).warnings[0]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (with_reason(UNSURE, "shares-assumed"), "assumes that the classes are about as common here as in training"),
        (with_reason(UNSURE, "shares-assumed"), "--prior source"),
        (with_reason(UNSURE, "model-guesses"), "seems to know nothing of these classes"),
        (with_reason(ADOPTED, "site-resembled"), "resemble the site “north”"),
        (with_reason(ADOPTED, "namer-off"), "not compared with the class names, because of --namer none"),
        (NAMED, "from your model and the class names"),
        (LABELLED, "By your labels, it finds about 70% of “metal”, 90% of “glass”."),
        (replace(ADOPTED, estimates={"before": 0.5, "after": 0.9}), "90% for the adapted one. It is not a measurement"),
    ],
)
def test_a_note(result, words):
    assert words in " ".join(viewed(result).notes)


def test_the_verdict_counts_the_images_of_no_class():
    assert "12 images seem to be of no known class" in viewed(with_reason(ADOPTED, "seem-unknown")).verdict


def test_the_verdict_gives_the_cost_of_the_model_on_the_teacher_where_it_recommends_that():
    teacher = TeacherResult("large", 3.0, 88, 45, is_expected_better=True, can_replace=True, predicted=RIGHT.argmax(1))
    assert "teacher-model, which takes 3.0 times the computation" in viewed(replace(ADOPTED, teacher=teacher)).verdict
    twin = replace(teacher, work=1.02)
    assert "which takes the same computation" in viewed(replace(ADOPTED, teacher=twin)).verdict


def test_the_report_has_a_row_for_a_confidence():
    assert "0.9 or more" in render_report(viewed(ADOPTED), "")


def test_the_check_of_a_search_says_what_it_has_measured_or_why_it_cannot_yet():
    alarms = Alarms(Figure(0.8, (0.6, 0.9)), Figure(0.04, (0.01, 0.1)))
    assert waiting(FindCheck(12, 1, 0, alarms, alarms)) == "Too few were found to know the recall: 1 so far."
    trade = [{"false_alarms": 0.05, "alarms": 0.1}]
    search = replace(ADOPTED, find=SearchResult(["metal"], 0.05, 0, 0, 0, COUNT, np.zeros(COUNT), trade))
    status = replace(viewed(ADOPTED).status, check=FindCheck(120, 20, 0, alarms, alarms))
    assert "Measured with 120 answers: it catches 80% (60% to 90%) of “metal”" in View(search, status).verdict
