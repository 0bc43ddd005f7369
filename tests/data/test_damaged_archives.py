"""An .npz file with a few bytes damaged gives what it held or a message."""

import random

import numpy as np
import pytest

from acclimate import UsageError
from acclimate._data.images import open_images
from acclimate._result import Result
from acclimate._runs.result_file import read_result, write_result

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")


def noise(*shape):
    """Give more than 4 KB, or the zip file's checksum is tested before the array's header is parsed."""
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def readings_of_damaged(path, read):
    """What `read` gives for each damaged copy that it does not refuse, and how many it refuses."""
    whole, generator, readings, refused = path.read_bytes(), random.Random(0), [], 0
    # The first arrays' headers are at the start, and the list of the arrays at the end.
    for start in (*range(450), *range(len(whole) - 100, len(whole))):
        path.write_bytes(whole[:start] + generator.randbytes(3) + whole[start + 3 :])
        try:
            readings.append(read(path))
        except UsageError as error:
            assert path.name in str(error)
            refused += 1
    return readings, refused


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_images(save, tmp_path):
    save(path := tmp_path / "set.npz", images=noise(2, 30, 30, 3))
    whole = open_images(path).fingerprint
    readings, refused = readings_of_damaged(path, lambda file: open_images(file).fingerprint)
    assert set(readings) == {whole}
    assert refused > 150


def test_a_runs_result(tmp_path):
    hashes, said, neighbours = noise(200, 32), np.eye(2), np.zeros((2, 1), int)
    result = Result(["a", "b"], hashes, said, said, said, neighbours, np.ones(2) / 2, True, "labels", [])
    write_result(path := tmp_path / "result.npz", result, None)

    def read(file):
        found, _ = read_result(file)
        return vars(found) | {"evidence": found.evidence.arrays}

    whole = read(path)
    readings, refused = readings_of_damaged(path, read)
    np.testing.assert_equal(readings, [whole] * len(readings))
    assert readings
    assert refused > 150
