"""A frame's boxes and a clip's frames, in the splits and the folds."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from clips import noise, write_clip
from PIL import Image
from scipy.stats import norm

from acclimate._analysis.diagnostics import proxy_a_distance
from acclimate._core.ranking import OTHER, RankingData, cross_fitted
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._frozen.held_out import by_scene
from acclimate._models.alarm import Alarm, SiteScores, design_effect_of, umbrella_threshold
from acclimate._models.patches import usual_images
from acclimate._models.profile import described
from acclimate._output.per_clip import clip_score

GROUPS = np.arange(200) // 10


def clustered(seed):
    """Features that say which of the `GROUPS` a row is in, and nothing else."""
    generator = np.random.default_rng(seed)
    return torch.tensor(generator.normal(size=(20, 64))[GROUPS] + generator.normal(0, 0.05, (200, 64))).float()


def labelled_boxes(folder, frames):
    rows = ["path,x1,y1,x2,y2,label"]
    for number, picture in enumerate(noise(frames)):
        Image.fromarray(picture).save(folder / f"{number}.png")
        rows += [f"{number}.png,{4 * box},0,{4 * box + 4},8,{'abc'[(number + box) % 3]}" for box in range(5)]
    (folder / "boxes.csv").write_text("\n".join(rows))
    return open_labelled(folder / "boxes.csv")


def frames_of(data):
    return {name.partition("#")[0] for name in data.images.names}


@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_a_frame_s_boxes_stay_on_one_side(share, tmp_path):
    data = labelled_boxes(tmp_path, 20)
    for seed in range(5):
        rest, held = data.split(share, seed)
        assert frames_of(rest).isdisjoint(frames_of(held))
        assert len(held) == pytest.approx(100 * share, abs=10)


def test_the_boxes_of_two_frames_are_split_singly(tmp_path):
    _, held = labelled_boxes(tmp_path, 2).split(0.3, 0)
    assert held.counts == {"a": 1, "b": 1, "c": 1}


def test_names_and_order_do_not_reach_the_groups(tmp_path):
    shared = noise(1, seed=9)
    clips = [np.concatenate([shared, noise(3, seed)]) for seed in range(4)]
    for folder, order in (("a", clips), ("b", clips[::-1])):
        for number, pictures in enumerate(order):
            write_clip(tmp_path / f"{folder}/{number}.mov", pictures)
    first, second = (open_images(tmp_path / folder).groups for folder in "ab")
    assert len(set(first)) == 4
    assert np.array_equal(first, second)


def test_a_class_with_one_scene_does_not_part_the_scenes_of_another(tmp_path):
    # Each of the varied class's scenes is filmed twice.
    for number, scene in enumerate([0, 1, 1, 2, 2, 3, 3, 4, 4]):
        pictures = np.repeat(noise(1, seed=scene), 6, axis=0)
        pictures[:, 0, 0, 0] = 6 * number + np.arange(6)
        write_clip(tmp_path / f"{'varied' if scene else 'still'}/{number}.mov", pictures)
    data = open_labelled(tmp_path)
    features = torch.tensor(np.stack([data.images.picture(row) for row in range(len(data))])).flatten(1) - 128.0
    found = by_scene(data, features, 0.1, seed=0)
    assert data.subset(np.flatnonzero(found.is_held)).counts == {"still": 1, "varied": 12}
    assert found.leaking == ("still",)


def test_a_profile_is_measured_on_other_groups():
    labels = torch.from_numpy(GROUPS % 2)
    assert described(clustered(0), labels, 2, "", "").validation.error == 0
    assert described(clustered(0), labels, 2, "", "", GROUPS).validation.error > 0.25


def test_usual_images_are_measured_on_other_groups():
    is_usual = torch.ones(200, dtype=torch.bool)
    alone, grouped = (usual_images(clustered(0), is_usual, groups)[0].typical for groups in (None, GROUPS))
    assert grouped > alone + 1


def test_a_find_is_scored_without_the_rest_of_its_group():
    def scores_of_last_group(label):
        labels = torch.from_numpy(np.where(GROUPS == 19, label, OTHER))
        sites = torch.zeros(200, dtype=torch.long)
        data = RankingData(clustered(0), labels, torch.zeros(200, 1), sites, torch.ones(1, 64), torch.zeros(0, 64))
        return cross_fitted(replace(data, groups=torch.from_numpy(GROUPS)))[1][-10:]

    assert torch.equal(scores_of_last_group(0), scores_of_last_group(OTHER))


def test_domains_are_not_told_apart_by_their_groups():
    domains = [clustered(seed).numpy()[np.argsort(np.arange(200) % 10)] for seed in (0, 1)]
    groups = GROUPS[np.argsort(np.arange(200) % 10)]
    assert proxy_a_distance(*domains) == 2
    assert proxy_a_distance(*domains, [groups, groups]) < 1


def test_copies_of_a_score_set_the_threshold_that_one_of_each_does():
    scores = np.repeat(np.arange(100.0), 10)
    effect = design_effect_of(scores, np.arange(1000) // 10)
    assert effect == 10
    assert umbrella_threshold(scores, 0.05, effect) == umbrella_threshold(np.arange(100.0), 0.05)


def test_images_that_are_alone_store_no_design_effect():
    scores = np.arange(50.0)
    stored = SiteScores(others=scores, design_effect=design_effect_of(scores, np.arange(-50, 0)))
    assert stored.model_dump().keys() == {"others", "found"}


def test_the_bound_on_false_alarms_holds_for_new_clips():
    generator = np.random.default_rng(0)
    clips = np.arange(600) // 20
    ignoring, allowing = [], []
    for _ in range(200):
        scores = 0.8 * generator.normal(size=30)[clips] + 0.6 * generator.normal(size=600)
        ignoring.append(norm.sf(umbrella_threshold(scores, 0.05)))
        allowing.append(norm.sf(umbrella_threshold(scores, 0.05, design_effect_of(scores, clips))))
    assert np.mean(np.array(ignoring) > 0.05) > 0.4
    assert 0.15 < np.mean(np.array(allowing) > 0.05) < 1 / 3


def test_a_clip_s_alarm_allows_for_its_length():
    generator = np.random.default_rng(0)
    usual = SiteScores(others=generator.normal(size=1000).tolist())
    alarm = Alarm(classes=("crack",), false_alarms=0.05, sites={"here": usual})
    clips = generator.normal(size=(100, 600)) - alarm.threshold
    assert np.mean([clip_score(scores, alarm) > 0 for scores in clips]) <= 0.05
    assert clip_score(np.append(clips[0], 6), alarm) > 0
    assert clip_score(np.append(clips[0], np.full(200, 1)), alarm) > 0
    assert clip_score(np.array([0.1]), alarm) == 0.1
