import gc
import os
import sys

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


def pytest_collection_finish():
    """Torch, JAX and pandas are loaded by now. Spare the collector their millions of objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def brief_ageing(monkeypatch):
    """Look only briefly for memory in the env, which otherwise takes most of a short run."""
    monkeypatch.setattr("evaluators.collect.checks.preflight._STEPS_FOR_AGEING", 40)
    monkeypatch.setattr("evaluators.collect.checks.preflight._SECONDS_FOR_AGEING", 0)


@pytest.fixture(autouse=True)
def forget_temporary_modules(tmp_path_factory):
    """Many tests write a ``mine.py``, and a command refuses a second module of one name."""
    before = set(sys.modules)
    yield
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        if file.startswith(str(tmp_path_factory.getbasetemp())):
            del sys.modules[name]
