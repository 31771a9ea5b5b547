"""A fixture for tests of policies, whose envs are known to keep nothing between episodes."""

import pytest

from evaluators.collect.checks import preflight


@pytest.fixture
def brief_ageing(monkeypatch):
    """Look only briefly for memory in the env, which otherwise takes most of a short run.

    The trials and the checks of the policy are as usual.
    """
    monkeypatch.setattr(preflight, "_STEPS_FOR_AGEING", 20)
    monkeypatch.setattr(preflight, "_SECONDS_FOR_AGEING", 0)
