"""Networks from a hub of the tests' own, whose `main` moves on."""

import hashlib
import json
import shutil
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from huggingface_hub import constants, get_session, hf_hub_download
from reasons import reasons_of
from safetensors.torch import load_file, save_file
from support import tiny_image_text, tiny_timm, tiny_transformer

import acclimate
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER, PINNED_REVISIONS
from acclimate._models.hub import fetch, fetch_image_text
from acclimate._models.memory_files import add_profiles

FIRST, SECOND = "1" * 40, "2" * 40
TEACHER = "some/teacher"
# httpx, or its successor.
http = import_module(type(get_session()).__module__)


class Hub:
    """`commits` has each repository's folders by their revisions. The last is its `main`."""

    def __init__(self, cache):
        self.cache, self.commits, self.requests = cache, {}, []

    def answer(self, request):
        self.requests.append(request.url.path)
        repository, _, rest = request.url.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commits = self.commits.get(repository, {})
        if repository.startswith("api/"):
            return refusal(404, "EntryNotFound")
        if repository == "some/gated":
            return refusal(401, "GatedRepo")
        if repository == "some/blocked":
            return refusal(403, "")
        if not commits:
            return refusal(401, "RepoNotFound")
        if revision == "main":
            revision = list(commits)[-1]
        if revision not in commits:
            return refusal(404, "RevisionNotFound")
        if not (commits[revision] / name).is_file():
            return refusal(404, "EntryNotFound")
        content = (commits[revision] / name).read_bytes()
        headers = {"X-Repo-Commit": revision, "ETag": hashlib.sha256(content).hexdigest()}
        return http.Response(200, headers=headers, content=content)


def refusal(status, code):
    return http.Response(status, headers={"X-Error-Code": code})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It answers in the place of the network."""
    made = Hub(tmp_path / "hub")
    monkeypatch.setattr(http.HTTPTransport, "handle_request", made.answer)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(made.cache))
    return made


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """A network, and two successors: one with other weights, and one that is fed in another way."""
    root = tmp_path_factory.mktemp("versions")
    tiny_transformer(root / "first")
    with_other_weights(root / "first", root / "weights")
    file = shutil.copytree(root / "first", root / "processor") / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"image_mean": [0.9, 0.1, 0.9]}))
    return root


def with_other_weights(folder, copy):
    file = shutil.copytree(folder, copy) / "model.safetensors"
    save_file({name: 2 * values for name, values in load_file(folder / file.name).items()}, file, {"format": "pt"})
    return copy


def move_main(hub, folder):
    """Another program on this computer then fetches it."""
    hub.commits[TEACHER][SECOND] = folder
    for file in folder.iterdir():
        hf_hub_download(TEACHER, file.name)


def first_weight(network):
    return next(network.parameters())


@pytest.mark.parametrize(
    ("name", "make", "load"),
    [
        (DEFAULT_TEACHER, tiny_transformer, lambda name: fetch(name).network),
        (DEFAULT_NAMER, tiny_image_text, lambda name: fetch_image_text(name).vision.network),
    ],
)
def test_a_default_network_is_downloaded_once_and_at_its_pinned_revision(name, make, load, hub, tmp_path):
    make(pinned := tmp_path / "pinned")
    hub.commits[name] = {PINNED_REVISIONS[name]: pinned, SECOND: with_other_weights(pinned, tmp_path / "main")}
    assert torch.equal(first_weight(load(name)), first_weight(load(str(pinned))))
    hub.requests.clear()
    load(name)
    assert hub.requests == []


def test_a_default_that_was_fetched_as_main_is_not_fetched_again(hub, versions):
    hub.commits[DEFAULT_TEACHER] = {PINNED_REVISIONS[DEFAULT_TEACHER]: versions / "first"}
    fetch(f"{DEFAULT_TEACHER}@main")
    hub.requests.clear()
    fetch(DEFAULT_TEACHER)
    assert hub.requests == []


def test_a_timm_network_is_fetched_at_the_revision_in_its_name(hub, tmp_path):
    network = tiny_timm(first := tmp_path / "first")
    hub.commits["some/timm"] = {FIRST: first, SECOND: with_other_weights(first, tmp_path / "second")}
    assert torch.equal(first_weight(fetch(f"some/timm@{FIRST}").network), first_weight(network))


@pytest.fixture
def profiled(hub, versions, shapes, tmp_path):
    hub.commits[TEACHER] = {FIRST: versions / "first"}
    return acclimate.profile(shapes.model, shapes.source, tmp_path / "model", teacher=TEACHER)


@pytest.mark.parametrize(("change", "is_cached"), [("weights", True), ("processor", True), ("weights", False)])
def test_drift_keeps_the_teacher_that_the_profile_was_made_with(change, is_cached, profiled, hub, versions, shapes):
    before = acclimate.drift(profiled, shapes.source)
    if not is_cached:
        shutil.rmtree(hub.cache)
    move_main(hub, versions / change)
    assert acclimate.drift(profiled, shapes.source).shift == before.shift


@pytest.mark.usefixtures("brief_teaching")
def test_adapt_keeps_it_too_and_records_it(profiled, hub, versions, shapes):
    move_main(hub, versions / "weights")
    run = acclimate.adapt(profiled, shapes.target, teacher=TEACHER, namer=None, budget=0)
    assert {"other-teacher", "changed-teacher"}.isdisjoint(reasons_of(run))
    assert acclimate.history(run.model).steps[-1]["spec"]["teacher"] == f"{TEACHER}@{FIRST}"


def test_a_profile_that_records_no_revision_finds_it_in_the_cache(profiled, hub, versions, shapes, tmp_path):
    before = acclimate.drift(profiled, shapes.source)
    by_teacher, own = profiled._memory.source.profiles
    add_profiles(tmp_path / "model", [replace(by_teacher, teacher=TEACHER, preprocessing=None), own], profiled.classes)
    move_main(hub, versions / "weights")
    assert acclimate.drift(tmp_path / "model", shapes.source).shift == before.shift


def test_a_teacher_in_a_folder_is_fed_as_it_was_for_the_profile(versions, shapes, tmp_path):
    folder = shutil.copytree(versions / "first", tmp_path / "teacher")
    acclimate.profile(shapes.model, shapes.source, model := tmp_path / "model", teacher=folder)
    before = acclimate.drift(model, shapes.source)
    shutil.copy(versions / "processor/preprocessor_config.json", folder)
    assert acclimate.drift(model, shapes.source).shift == before.shift


@pytest.mark.usefixtures("brief_teaching")
def test_a_teachers_folder_that_has_changed_is_said_to_have(versions, shapes, tmp_path):
    folder = shutil.copytree(versions / "first", tmp_path / "teacher")
    model = acclimate.profile(shapes.model, shapes.source, teacher=folder)
    (folder / "model.safetensors").unlink()
    shutil.copy(versions / "weights/model.safetensors", folder)
    with pytest.raises(acclimate.UsageError, match="has changed since the profile was made"):
        acclimate.drift(model, shapes.source)
    assert "changed-teacher" in reasons_of(acclimate.adapt(model, shapes.target, teacher=folder, namer=None, budget=0))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("some/gated", "some/gated is a gated model. Accept its terms"),
        ("some/teecher", "no model called some/teecher. Check the spelling"),
        (f"{TEACHER}@v9", "no revision v9 of some/teacher"),
        ("some/blocked", "the hub did not give it: .*403"),
    ],
)
@pytest.mark.parametrize("attempt", [acclimate.load, fetch_image_text])
def test_a_model_that_the_hub_does_not_give_gets_the_cause(name, cause, attempt, hub, versions):
    hub.commits[TEACHER] = {FIRST: versions / "first"}
    with pytest.raises(acclimate.UsageError, match=cause):
        attempt(name)
