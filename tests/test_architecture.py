import subprocess
import sys

import pytest

import evaluators
from evaluators import measures

HEAVY = {"torch", "stable_baselines3", "pandas", "matplotlib", "numba", "jax"}


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import gymnasium; e = gymnasium.make('mcp_gym:MCP-Finite-v0'); e.reset(); e.step(0)",
            HEAVY | {"scipy", "evaluators"},
        ),
        ("from evaluators import *; CVaR(0.9)([1, 2])", HEAVY),
        ("from evaluators.cli import main; main(['audit', '--help'])", {"numpy"}),
    ],
)
def test_heavy_libraries_wait_until_they_are_needed(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not absent & set(loaded)


def test_every_measure_is_a_public_name():
    classes = {name for name, value in vars(measures).items() if isinstance(value, type)}
    assert "CVaR" in classes
    assert classes <= set(evaluators.__all__)
