import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", OMP_NUM_THREADS="1")
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
