import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import accuracy
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import acclimate
from acclimate._engine import neighbours
from acclimate._engine.schedule import batch_index, batches_per_pass


@given(count=st.integers(1, 40), k=st.integers(1, 50), seed=st.integers(0, 1000))
def test_search_is_exact_and_never_returns_the_image_itself(count, k, seed):
    generator = torch.Generator().manual_seed(seed)
    # Drawn from ten vectors, so that many rows are copies.
    features = torch.randn(10, 5, generator=generator)[torch.randint(10, (count,), generator=generator)]
    similarity, found = neighbours.all_nearest(features, k)
    assert found.shape == (count, min(k, count - 1))
    assert not (found == torch.arange(count)[:, None]).any()
    for row in range(count):
        others = [functional.cosine_similarity(features[row], features[j], 0).item() for j in range(count) if j != row]
        assert similarity[row].tolist() == pytest.approx(sorted(others, reverse=True)[:k], abs=1e-5)


def test_no_tensor_has_a_row_and_a_column_for_every_image():
    class Largest(TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Largest() as largest:
        neighbours.all_nearest(torch.randn(4000, 8), 3)
    assert 4000 < largest.size <= 256 * 4000


def test_above_the_limit_the_index_finds_nearly_the_same_neighbours(monkeypatch):
    torch.manual_seed(0)
    features = torch.randn(30, 96).repeat(100, 1) + torch.randn(3000, 8) @ torch.randn(8, 96) * 0.2
    exact = neighbours.all_nearest(features, 3)[1]
    monkeypatch.setattr(neighbours, "EXACT_LIMIT", 100)
    found = neighbours.all_nearest(features, 3)[1]
    assert (found == exact).float().mean() > 0.95
    assert not (found == torch.arange(3000)[:, None]).any()


def test_a_bank_method_still_learns_above_the_limit(monkeypatch, gaussians):
    monkeypatch.setattr(neighbours, "EXACT_LIMIT", 100)
    assert accuracy(acclimate.adapt(gaussians.model, gaussians.target[0], method="nrc").model, gaussians.target) > 0.97


@given(count=st.integers(1, 300), size=st.integers(2, 70), lap=st.integers(0, 3))
def test_a_pass_draws_each_image_once_and_no_batch_of_one(count, size, lap):
    steps = batches_per_pass(count, size)
    batches = [batch_index(count, size, lap * steps + step, seed=0, stream=0) for step in range(steps)]
    assert sorted(torch.cat(batches).tolist()) == list(range(count))
    assert all(min(2, count) <= len(batch) <= max(size, 3) for batch in batches)
