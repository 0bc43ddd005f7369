"""A run from someone else may hold symbolic links. Opening it must change no file outside it but those of its kind."""

import pytest
from support import give

import acclimate
from acclimate._label.server import EarlierAddresses
from acclimate._label.session import Session
from acclimate._runs.answers import Choices

PRIVATE = "path,label,owner\na.png,down,me\n"
FILES = [
    "report.html",
    "predictions.csv",
    "confirm.csv",
    "label-answers.csv",
    "label-check.csv",
    "label-choices.json",
    ".label-address.json",
]


def link(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def use(run):
    """Write each of the run's files."""
    acclimate.confirm(run)
    session = Session(run)
    EarlierAddresses().new_token(run, 1)
    for mode in ("teach", "check"):
        give(session, mode, session.state()[mode]["queue"][0]["id"], "down")
    session.choose(Choices(unknown=True))
    session.hand_over(is_adapted=not session.run.result.is_adapted)


@pytest.mark.parametrize("content", [PRIVATE, None], ids=["to another kind of file", "dangling"])
def test_a_stray_link_is_not_written_through(content, misled):
    outside = misled / "outside"
    outside.mkdir()
    for name in FILES:
        link(misled / "run" / name, outside / name)
        if content:
            (outside / name).write_text(content)
    use(misled / "run")
    assert [file.read_text() for file in outside.iterdir()] == ([content] * len(FILES) if content else [])
    assert not [name for name in FILES if (misled / "run" / name).is_symlink()]


def test_a_link_to_a_file_of_its_own_kind_is_written_through(misled):
    run = misled / "run"
    use(run)
    names = [*FILES, "run.json", "result.npz", "model/model.json", "model/weights.safetensors"]
    for number, name in enumerate(names):
        link(run / name, (run / name).rename(misled / f"moved-{number}"))
    use(run)
    assert [name for name in names if not (run / name).is_symlink()] == []
    assert len((run / "label-check.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize("name", [".unfinished", "best-guess"])
def test_a_linked_folder_of_other_files_stays_as_it_is(name, misled):
    outside = misled / "outside"
    outside.mkdir()
    (outside / "weights.safetensors").write_text(PRIVATE)
    link(misled / "run" / name, outside)
    Session(misled / "run").hand_over(is_adapted=False)
    assert [file.read_text() for file in outside.iterdir()] == [PRIVATE]


def test_a_new_run_in_that_folder_neither_overwrites_nor_copies_a_links_target(misled, shapes):
    run = misled / "run"
    (misled / "private").write_text(PRIVATE)
    for name in ("predictions.csv", "confirm.csv"):
        link(run / name, misled / "private")
    acclimate.adapt(shapes.model, misled / "images", run, method="tent", epochs=1, force=True)
    assert (misled / "private").read_text() == PRIVATE
    assert not (run / "earlier-confirm.csv").exists()
