import pytest

from evaluators.collect.checks import preflight


@pytest.fixture
def brief_ageing(monkeypatch):
    """Look only briefly for memory in the env, where a test is about something else."""
    monkeypatch.setattr(preflight, "_STEPS_FOR_AGEING", 40)
    monkeypatch.setattr(preflight, "_SECONDS_FOR_AGEING", 0)
