"""What `update` learns from the answers for pictures that were sent to review."""

from cameras import day, fill_in, send_to_review

import acclimate
from acclimate._data.places import Box
from acclimate._deploy.candidate import Candidate
from acclimate._deploy.folder import Deployment
from acclimate._deploy.review_answers import ReviewAnswers
from acclimate._deploy.review_queue import ReviewQueue


def answered(deployment, look, count, site=None):
    truth = send_to_review(deployment, look, count, site)
    ReviewAnswers(deployment).edit(lambda _, labels: labels.update(truth))


def labels_by_site(deployment):
    return {site["name"]: site["labels"] for site in acclimate.history(deployment).sites if site["labels"]}


def test_each_answer_is_a_label_of_its_own_site(deployment, tmp_path):
    answered(deployment, "washed", 12)
    answered(deployment, "usual", 3)
    answered(deployment, "blue", 1, site="gate")
    send_to_review(deployment, "black", 1)
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=1), site="dock")
    assert labels_by_site(deployment) == {"source": 3, "dock": 12, "gate": 1}
    candidate = Candidate.of(Deployment(deployment))
    assert candidate.run.record.details["labels"] == 12
    assert len(candidate.evidence()[1].bulk) == 16
    assert len(ReviewQueue(deployment).pictures()) == 1


def test_pictures_unlike_every_site_are_not_taken_for_tonights(deployment, tmp_path):
    answered(deployment, "blue", 15)
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=1), site="dock")
    assert labels_by_site(deployment) == {"site-1": 15}


def test_answers_stay_in_the_queue_until_their_mistakes_call_for_a_run(deployment, tmp_path):
    images = day(tmp_path / "today", "usual", seed=3)
    answered(deployment, "usual", 6, site="gate")
    assert not acclimate.update(deployment, images, site="gate").adapted
    ReviewAnswers(deployment).edit(lambda doubts, labels: labels.update(dict.fromkeys(doubts, "down")))
    assert acclimate.update(deployment, images, site="gate").adapted
    assert labels_by_site(deployment) == {"gate": 6}


def test_an_answer_for_one_of_tonights_images_confirms_and_measures_nothing(deployment, tmp_path):
    answered(deployment, "washed", 40, site="dock")
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=50), site="dock")
    run = Candidate.of(Deployment(deployment)).run
    status = run.view(run.answers()).status
    assert run.result.labels
    assert status.check is None
    assert not any(tally.answers for tally in (status.judgement.adapted, status.judgement.teacher) if tally)


def test_a_frame_stays_for_its_boxes_that_have_no_answer(deployment, tmp_path):
    boxes = (Box(0, 0, 16, 15), Box(0, 1, 16, 16))
    (first, label), _ = send_to_review(deployment, "washed", 1, "dock", boxes).items()
    ReviewAnswers(deployment).edit(lambda _, labels: labels.update({first: label}))
    acclimate.update(deployment, day(tmp_path / "today", "washed", seed=1), site="dock")
    (kept,) = ReviewQueue(deployment).pictures()
    assert labels_by_site(deployment) == {"dock": 1}
    assert kept.sent.boxes == boxes[1:]
    assert not kept.sent.is_answered


def test_confirming_a_deployments_run_settles_the_deployment(waiting):
    table = waiting / "run-1/confirm.csv"
    table.write_text((waiting / "confirm.csv").read_text())
    fill_in(table)
    acclimate.confirm(waiting / "run-1")
    assert acclimate.history(waiting).promotions[-1]["how"] == "confirmed"
