import ast
import json
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import SHAPES, blobs, shape_images, tiny_transformer, write_folders

import acclimate
from acclimate import extend
from acclimate._bench import replay, runner, store
from acclimate._bench.cases import make_task
from acclimate._bench.datasets import DATASETS
from acclimate._bench.scores import later_accuracies
from acclimate._bench.suites import unknown
from acclimate._bench.suites.harm import ONE_CLASS, ONE_IN_A_HUNDRED, RARE_AT_BOTH, make_cases
from acclimate._data.labels.labelled import open_labelled
from acclimate._fitting import registry
from acclimate._fitting.plan import Request, plan_adaptation, plan_source_training

QUICK = {"backbone": "small-cnn", "image_size": 8, "tune": "head", "epochs": 1, "seeds": [0]}
pytestmark = pytest.mark.usefixtures("short_source_training")


def write_domains(root, names, count=12):
    for seed, name in enumerate(names):
        write_folders(root / name, *shape_images(count, seed, shifted=seed % 2))
    return root


def saved_cells(output):
    """The predictions of each run, with the time of writing, which shows a run that was made again."""
    return {(path.name, path.stat().st_mtime_ns) for path in output.glob("predictions/*")}


def test_tables_spread_sweep_oracle_and_going_on(tmp_path, cli, monkeypatch):
    write_domains(tmp_path / "data", ["amazon/images", "dslr/images", "webcam/images"])
    command = ["bench", "office31", tmp_path / "data", "-o", tmp_path / "out"]
    command += ["--backbone", "small-cnn", "--image-size", 8]
    command += ["--seeds", 0, 1, "--method", "shot", "--with", "elr", "--epochs", 2, "--tune", "head", "--oracle"]
    first = cli(*command)
    source_only, shot = json.loads((tmp_path / "out/results.json").read_text())["rows"]
    assert first.out == (tmp_path / "out/results.md").read_text("utf-8")
    assert "oracle: uses target labels" in first.out
    assert (source_only["published"], shot["published"], len(shot["tasks"])) == (79.3, 89.3, 6)
    by_seed = np.mean([task["seeds"] for task in shot["tasks"].values()], axis=0)
    assert (shot["mean"], shot["std"]) == pytest.approx((by_seed.mean(), by_seed.std(ddof=1)))
    assert shot["oracle"] >= shot["mean"]
    curves = np.array(shot["curves"])
    assert curves.shape == (2, 3)
    assert (tmp_path / "out/curves.png").read_bytes()[1:4] == b"PNG"
    np.testing.assert_allclose(curves[:, [0, -1]].T, [source_only["seeds"], shot["seeds"]])

    cells = saved_cells(tmp_path / "out")
    assert cli(*command, "--sweep", "elr.beta=0.7", "--pair", "dslr:webcam").code == 0
    assert saved_cells(tmp_path / "out") == cells
    swept = cli(*command, "--sweep", "elr.beta=0.5,0.7", "--pair", "dslr:webcam")
    assert "| shot+elr elr.beta=0.5 |" in swept.out
    after_sweep = saved_cells(tmp_path / "out")
    assert len(after_sweep - cells) == 2
    monkeypatch.setattr(runner, "train", None)
    assert cli(*command).out == first.out
    assert cli(*command[:9], "--seeds", 1, *command[12:]).code == 0
    assert saved_cells(tmp_path / "out") == after_sweep


@pytest.mark.parametrize(
    ("name", "domains", "tasks"),
    [
        ("office-home", ["Art", "Clipart", "Product", "Real World"], 12),
        ("pacs", ["photo", "art_painting"], 2),
        ("folder", ["site a", "site b"], 2),
    ],
)
def test_official_layouts(name, domains, tasks, tmp_path):
    result = acclimate.bench(name, write_domains(tmp_path / "data", domains, 6), tmp_path / "out", **QUICK)
    assert len(result.results["rows"][1]["tasks"]) == tasks


@pytest.mark.parametrize("suite", ["folder", "field", "harm", "unknown", "drift", "days", "batches", "find"])
def test_a_reading_option_that_matches_nothing_is_refused_before_any_work(suite, tmp_path):
    for name in ("cells", "tiles"):
        write_domains(tmp_path / "field" / name, "ab", 6)
    roots = {"folder": tmp_path / "field/cells", "harm": tmp_path, "unknown": tmp_path}
    options = {"reading": acclimate.Reading(split="train"), "find": "down" if suite == "find" else None}
    with pytest.raises(acclimate.UsageError, match="--split matches nothing"):
        acclimate.bench(suite, roots.get(suite, tmp_path / "field"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_unknown_suite_runs_only_the_pairs_that_are_given(tmp_path, monkeypatch):
    write_domains(tmp_path / "field/cells", "abc", 6)
    monkeypatch.setattr(unknown, "_scored", lambda _, pair, *__: {"case": pair.name, "part": pair.part})
    result = acclimate.bench("unknown", tmp_path, tmp_path / "out", pairs=["b:a"], seeds=[0])
    assert [case["case"] for case in result.results["cases"]] == ["cells: b → a"]
    with pytest.raises(acclimate.UsageError, match="Unknown pair 'a:d'"):
        acclimate.bench("unknown", tmp_path, tmp_path / "out", pairs=["a:d"])


def names_used_by(script):
    """What a script imports from acclimate, and the constants that it names in strings to try other values."""
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("acclimate"):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"_[a-z_.]+\._[A-Z_]+", str(node.value)):
            yield f"acclimate.{node.value}"


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_the_benchmark_scripts_name_only_what_exists():
    scripts = (Path(__file__).parents[2] / "benchmarks").glob("*.py")
    used = {(script.name, name) for script in scripts for name in names_used_by(script)}
    assert ("unknown_constants.py", "acclimate._core.unknown._DOUBT") in used
    assert [(script, name) for script, name in sorted(used) if not exists(name)] == []


def test_a_reading_option_need_match_only_one_domain(tmp_path):
    root = write_domains(tmp_path / "data", "ab", 6)
    for path in list((root / "b").rglob("*.png")):
        Image.fromarray(np.asarray(Image.open(path).convert("L")).astype(np.uint16) * 16).save(path)
    reading = acclimate.Reading(pixel_range=(0, 4095))
    result = acclimate.bench("folder", root, tmp_path / "out", pairs=["a:b"], reading=reading, **QUICK)
    assert list(result.results["rows"][1]["tasks"]) == ["a → b"]


def test_visda_is_scored_by_the_per_class_mean(tmp_path):
    root = write_domains(tmp_path / "data", ["train", "validation"], 30)
    for path in sorted((root / "validation/down").iterdir())[1:]:
        path.unlink()
    result = acclimate.bench("VisDA-C", root, tmp_path / "out", **QUICK)
    expected = acclimate.evaluate(
        acclimate.train(root / "train", backbone="small-cnn", image_size=8, tune="head"), root / "validation"
    )
    assert (
        result.results["rows"][0]["mean"] == pytest.approx(100 * expected.balanced_accuracy) != 100 * expected.accuracy
    )
    by_class = " | ".join(f"{100 * expected.per_class[name]:.1f}" for name in SHAPES)
    assert f"| source only | {by_class} |" in result.markdown


def test_domainnet_lists_keep_forty_classes_or_those_given(tmp_path):
    names = [*DATASETS["domainnet"].classes, "zebra"]
    for shade, (domain, split) in enumerate(
        (domain, split) for domain in ("real", "sketch") for split in ("train", "test")
    ):
        for index, name in enumerate(names):
            (tmp_path / domain / name).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4), (index, shade, 0)).save(tmp_path / domain / name / f"{split}.png")
        (tmp_path / f"{domain}_{split}.txt").write_text(
            "".join(f"{domain}/{name}/{split}.png {i}\n" for i, name in enumerate(names))
        )
    for out, classes, count in (("forty", None, 40), ("two", ["zebra", "cat"], 2)):
        result = acclimate.bench("domainnet", tmp_path, tmp_path / out, classes=classes, **QUICK)
        assert {len(np.load(path)["unseen"]) for path in (result.path / "predictions").iterdir()} == {count}


def test_the_settings_draw_their_splits_from_the_seed_and_score_only_the_rest():
    data = open_labelled(shape_images(795, seed=0))
    ssda, again, other = (make_task("", data, data, "ssda", seed) for seed in (0, 0, 1))
    ssl = make_task("", data, data, "ssl", 0)
    assert len(ssda.labelled) == 8
    assert ssda.labelled.fingerprint == again.labelled.fingerprint != other.labelled.fingerprint
    assert np.bincount(ssl.labelled.labels).tolist() == [3, 3, 3]
    assert ssl.source is None
    for task in (ssda, ssl):
        assert len(task.target) + len(task.labelled) == 795
        assert not set(task.target.images.hashes) & set(task.labelled.images.hashes)


@pytest.mark.parametrize(("setting", "task"), [("ssda", "usps → mnist"), ("ssl", "mnist")])
def test_the_settings_run_on_archives(setting, task, tmp_path):
    for seed, name in enumerate(("usps", "mnist")):
        np.savez(tmp_path / name, **dict(zip(("images", "labels"), shape_images(30, seed), strict=True)))
    result = acclimate.bench(
        "digits",
        tmp_path,
        tmp_path / "out",
        methods=["labelled-only", "dann+utep", "shot"],
        setting=setting,
        settings={"loop.min_steps": 0},
        **QUICK,
    )
    assert all(task in row["tasks"] for row in result.results["rows"])
    assert len(result.results["rows"]) == 4


@pytest.mark.usefixtures("brief_teaching")
def test_the_harm_suite_covers_every_scenario_and_flags_harm(tmp_path):
    for part, domains in {
        "office31": ["amazon", "dslr"],
        "pacs": ["photo", "sketch"],
        "digits": ["usps", "mnist"],
    }.items():
        write_domains(tmp_path / part, domains, 18)
    write_domains(tmp_path / "field/cells", ["lab", "ward"], 18)
    write_folders(tmp_path / "field-unknown/cells/lab", *shape_images(3, seed=9))
    result = acclimate.bench(
        "harm", tmp_path, tmp_path / "out", methods=["auto", "nrc"], teacher="none", **QUICK
    ).results
    assert len(result["cases"]) == 44
    assert {case["scenario"] for case in result["cases"] if case["dataset"] == "cells"} == {
        "whole",
        "long tail",
        "a third of the classes",
        "a tenth foreign",
        "bursts",
        "untrained model",
        "no shift",
    }
    for case in result["cases"]:
        lost_images = (case["accuracy"]["source only"] - case["accuracy"]["nrc"]) * case["images"] / 100
        assert ("nrc" in case["harmed"]) == (lost_images > 1.5)
        assert case["pools"]["auto"]["accuracy"]["unchanged"] == pytest.approx(case["seen_accuracy"]["source only"])


def test_skewed_cases_have_their_shares_and_are_scored_on_later_images():
    domains = {name: open_labelled(blobs(1200, seed, classes=3)) for seed, name in enumerate("ab")}
    cases = list(make_cases("set", domains, dict.fromkeys("ab", domains["a"].images), 0, False))
    tasks = {case.scenario: case.task for case in cases}
    for scenario, share in {ONE_CLASS: 0.95, ONE_IN_A_HUNDRED: 0.99, RARE_AT_BOTH: 0.9}.items():
        labels = tasks[scenario].target.labels
        assert np.bincount(labels).max() / len(labels) == pytest.approx(share, abs=0.003)
    assert sorted(np.bincount(tasks[RARE_AT_BOTH].training.labels)) == [44, 400]
    assert not any(set(case.task.target.images.hashes) & set(case.task.unseen.images.hashes) for case in cases)
    task = tasks[ONE_IN_A_HUNDRED]
    always_common = np.full(len(task.unseen), np.bincount(task.target.labels).argmax())
    assert later_accuracies({"unseen": always_common}, task) == pytest.approx((99, 50), abs=0.1)


def test_the_papers_recipe_has_the_papers_numbers():
    def described(method, plugins, dataset, **given):
        return plan_adaptation(method, plugins, Request(recipe=f"paper:{dataset}"), **given).describe().items()

    assert (
        described("shot", ["elr"], "visda")
        >= {"elr.beta": 0.6, "elr.weight": 25, "tune": "all", "loop.lr": 1e-3}.items()
    )
    on_office = {"nrc.k": 3, "nrc.m": 2, "elr.weight": 3, "loop.weight_decay": 5e-4, "loop.decay": "none"}
    assert described("nrc", ["elr"], "office-home") >= on_office.items()
    assert described("nrc", [], "visda") >= {"nrc.k": 5, "loop.weight_decay": 1e-3, "loop.decay": "inverse"}.items()
    assert described("gsfda", [], "office31") >= {"tune": "norm", "loop.lr": 1e-2}.items()
    assert described("gsfda", [], "domainnet") >= {"tune": "all", "loop.lr": 1e-3}.items()
    datasets = ("office31", "office-home", "visda", "domainnet")
    for method, epochs in {"shot": [35, 40, 30, 40], "nrc": [40, 40, 30, 60], "gsfda": [80, 25, 40, 40]}.items():
        assert [dict(described(method, [], dataset))["loop.epochs"] for dataset in datasets] == epochs
    assert (
        described("mdd", [], "office31", has_source=True)
        >= {"loop.lr": 0.004, "mdd.hidden": 1024, "loop.max_steps": 1000}.items()
    )
    assert (
        described("dann", [], "office-home", has_labelled=True)
        >= {"loop.decay": "step", "loop.weight_decay": 5e-4}.items()
    )
    assert plan_source_training(Request(recipe="paper"), "").schedule.epochs == 100


@pytest.mark.parametrize("method", ["shot", "mdd"])
def test_the_papers_recipe_runs_and_its_model_opens(method, shapes, tmp_path):
    model = acclimate.train(shapes.source, backbone="small-cnn", image_size=14, recipe="paper", epochs=1)
    options = {"recipe": "paper", "epochs": 1, "settings": {"loop.max_steps": 2}}
    run = acclimate.adapt(model, shapes.target, tmp_path, method=method, source=shapes.source, **options)
    assert (model.preprocessing.resize, run.model.classes) == (16, SHAPES)
    assert json.loads((tmp_path / "model/model.json").read_text())["top"]["neck"] == {"shot": 256, "mdd": 1024}[method]
    np.testing.assert_allclose(
        acclimate.predict(tmp_path, shapes.target).probabilities, run.predictions.probabilities, atol=1e-4
    )


@pytest.mark.usefixtures("brief_teaching")
def test_the_fields_are_scored_as_a_user_would_score_them_and_replayed(tmp_path, cli):
    for name in ("cells", "tiles"):
        write_domains(tmp_path / "field" / name, [f"{name}-a", f"{name}-b"], 45)
    rows = ["auto", "auto:source=yes"]
    quick = QUICK | {"epochs": None, "tune": None, "image_size": 16}
    result = acclimate.bench(
        "field",
        tmp_path / "field",
        tmp_path / "out",
        methods=rows,
        pairs=["cells-a:cells-b", "tiles-a:tiles-b"],
        teacher="none",
        **quick,
    )
    assert "| cells: cells-a → cells-b |" in result.markdown
    assert [(row["harmed"], row["cases"]) for row in result.results["harm"]] == [(0, 2), (0, 2)]
    assert "| auto | 0 of 2 |" in result.markdown

    source, target = (tmp_path / "field/cells" / name for name in ("cells-a", "cells-b"))
    run = acclimate.adapt(acclimate.train(source, backbone="small-cnn", image_size=16), target, teacher=None)
    case = result.results["cases"][0]
    assert case["accuracy"]["auto"] == pytest.approx(100 * acclimate.evaluate(run, target).accuracy)
    assert case["pools"]["auto source=yes"]["accuracy_range"]
    assert not case["pools"]["auto"]["accuracy_range"]
    replayed = [replay.replayed(saved).decision for saved in replay.saved_cases(tmp_path / "out")]
    assert replayed == [case["pools"]["auto"]["decision"] for case in result.results["cases"]]


def test_a_rare_class_is_scored_on_later_images_at_the_shipped_threshold(tmp_path):
    tiny_transformer(tmp_path / "teacher", "dinov2")
    for seed, name in enumerate("ab"):
        pixels, labels = shape_images(210, seed)
        grain = np.random.default_rng(seed).normal(0, 40, pixels.shape)
        write_folders(tmp_path / "field/bars" / name, (pixels + grain).clip(0, 255).astype(np.uint8), labels)
    options = {"pairs": ["a:b"], "seeds": [0], "backbone": "small-cnn", "image_size": 16, "epochs": 3}
    options |= {"teacher": str(tmp_path / "teacher"), "namer": "none"}
    with pytest.raises(acclimate.UsageError, match="needs --find with the rare class of each set, from: across"):
        acclimate.bench("find", tmp_path / "field", tmp_path / "out", **options)
    result = acclimate.bench("find", tmp_path / "field", tmp_path / "out", find="slant", **options)
    usual, rarer = result.results["cases"]
    assert (usual["share"], rarer["share"]) == (0.05, 0.01)
    assert "| bars: a → b |" in result.markdown
    row = usual["rows"]["48 labels, own architecture"]
    # Its 104 other images are too few for a rate of 1%.
    assert row["recall"] > 90
    assert row["false_alarms"] < 15
    assert "at_low_rate" not in row
    assert [batch["share"] for batch in usual["batches"]] == [0.05, 0.25] * 3


def test_accuracy_is_drawn_against_the_number_of_labels(tmp_path, cli, monkeypatch):
    # The baseline's schedule takes no option from `bench`, and has a thousand steps.
    monkeypatch.setattr("acclimate._methods.supervised.WithSource.loop_settings", lambda _: {"epochs": 2})
    write_domains(tmp_path / "data", ["a", "b"], 45)
    options = ("--backbone", "small-cnn", "--image-size", 8, "--teacher", "none", "--seeds", 0, "--pair", "a:b")
    shown = cli("bench", "folder", tmp_path / "data", "-o", tmp_path / "out", *options, "--labels", 3, 9, "--epochs", 4)
    results = json.loads((tmp_path / "out/results.json").read_text())
    curves = {
        title: {count: point["mean"] for count, point in curve.items()} for title, curve in results["labels"].items()
    }
    assert list(curves) == ["auto, in rounds", "auto, at once", "auto, at random", "the random labels alone"]
    assert (curves["the random labels alone"]["0"], curves["auto, at once"]["0"]) == tuple(
        row["mean"] for row in results["rows"]
    )
    assert curves["auto, in rounds"]["9"] > curves["the random labels alone"]["0"] + 20
    # The nine labelled images are not scored.
    assert 36 in {len(np.load(path)["predicted"]) for path in (tmp_path / "out/predictions").iterdir()}
    assert "| labels | 0 | 3 | 9 |" in shown.out
    assert Image.open(tmp_path / "out/labels.png").width > 500


def define_method(monkeypatch, weight):
    """As a notebook does: the class is in no file."""
    monkeypatch.setitem(registry.METHODS, "mine", None)
    code = f"""
@extend.register_method
class Mine(extend.Component):
    name, needs = "mine", frozenset({{extend.Capability.SOURCE}})

    def losses(self, step):
        return {{"source": {weight} * torch.nn.functional.cross_entropy(step.source.logits, step.source.labels)}}
"""
    exec(code, {"extend": extend, "torch": torch, "__name__": "notebook"})


def test_a_cell_is_run_again_only_once_its_methods_code_or_the_precision_has_changed(tmp_path, monkeypatch):
    root, runs = write_domains(tmp_path / "data", ["a", "b"]), []
    for weight, precision in ((1.0, "fp32"), (1.0, "fp32"), (2.0, "fp32"), (2.0, "bf16")):
        monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
        define_method(monkeypatch, weight)
        before = saved_cells(tmp_path / "out")
        acclimate.bench("folder", root, tmp_path / "out", methods=["mine"], pairs=["a:b"], **QUICK)
        runs.append(len(saved_cells(tmp_path / "out") - before))
    # The first time, the source model's cell is made too.
    assert runs == [2, 0, 1, 1]


def stored_in(output):
    return {path.relative_to(output).as_posix() for path in output.glob("*/*")}


@pytest.mark.usefixtures("brief_teaching")
def test_a_new_version_of_the_code_replaces_what_the_last_one_stored(tmp_path, monkeypatch):
    root = write_domains(tmp_path / "data", "ab")
    output = tmp_path / "out"
    options = {"methods": ["auto"], "pairs": ["a:b"], "teacher": "none", **QUICK}
    acclimate.bench("folder", root, output, **options)
    old = stored_in(output)
    own = {"sources/notes.txt", f"predictions/{'a' * 24}.csv"}
    for name in own:
        (output / name).touch()

    monkeypatch.setattr(store, "package_code", lambda: "0" * 64)
    # Until there are new results, the old ones can be replayed.
    runner.Runner("cpu", output, "small-cnn", 8, Request())
    assert {name.partition("/")[0] for name in stored_in(output) - own} == {"pools"}
    assert len(list(replay.saved_cases(output))) == 1

    acclimate.bench("folder", root, output, **options)
    assert stored_in(output) & (old | own) == own
    assert len(stored_in(output) - own) == len(old)


def test_a_registered_method_runs_under_the_papers_recipe_with_its_own_settings(shapes, monkeypatch):
    define_method(monkeypatch, 1.0)
    options = {"method": "mine", "source": shapes.source, "recipe": "paper:visda", "settings": {"loop.max_steps": 2}}
    assert acclimate.adapt(shapes.model, shapes.target, epochs=1, **options).details["settings"]["loop.lr"] == 0.01
    hook = classmethod(lambda cls, options, paper: {"loop.lr": paper.pick(0.1, 0.2, 0.003, 0.4)})
    monkeypatch.setattr(registry.METHODS["mine"], "paper_settings", hook)
    assert acclimate.adapt(shapes.model, shapes.target, epochs=1, **options).details["settings"]["loop.lr"] == 0.003
