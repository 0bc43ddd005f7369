from types import SimpleNamespace

import pytest
from support import linear_model, parts

import acclimate


@pytest.fixture(scope="session")
def line(_session_cache):
    """A model that leans on a feature which is noise at the new site, adapted there with no labels."""
    source, target = parts(400, seed=0, defects=0.5), parts(600, seed=1, site=2)
    model = linear_model(*source)
    run = acclimate.adapt(model, target[0], source=source, find="0")
    return SimpleNamespace(source=source, target=target, model=model, run=run, later=parts(4000, 2, 0.25, site=2))
