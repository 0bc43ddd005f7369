import multiprocessing
import os
from pathlib import Path

import pytest

_LIBRARIES = ["pytest", "torch._dynamo", "lightning_fabric", "huggingface_hub.file_download", "scipy.cluster", "jinja2"]


@pytest.fixture
def processes(monkeypatch):
    """Makes processes that start with everything imported, which would otherwise take most of their time."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["child_jobs", "acclimate._api.adapt", "acclimate._api.train", *_LIBRARIES])
    return context
