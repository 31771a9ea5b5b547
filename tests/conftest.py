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


@pytest.fixture
def brief_ageing(monkeypatch):
    """Look only briefly for memory in the env, which otherwise takes most of a short run."""
    monkeypatch.setattr("evaluators.collect.checks.preflight._STEPS_FOR_AGEING", 40)
    monkeypatch.setattr("evaluators.collect.checks.preflight._SECONDS_FOR_AGEING", 0)
