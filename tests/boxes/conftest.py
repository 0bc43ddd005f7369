import pytest
from box_files import write_frames

from acclimate._data.formats import decode


@pytest.fixture
def frames(tmp_path):
    return tmp_path / "frames"


@pytest.fixture
def truth(frames):
    """The boxes of `frames`, which this writes."""
    return write_frames(frames)


@pytest.fixture
def decodes(monkeypatch):
    """The name of each file that is decoded, as often as it is."""
    names = []
    read_file = decode.read_file

    def counted(file, *arguments):
        names.append(file.name)
        return read_file(file, *arguments)

    monkeypatch.setattr(decode, "read_file", counted)
    return names
