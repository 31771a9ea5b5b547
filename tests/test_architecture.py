import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

HEAVY = {"torch", "stable_baselines3", "pandas", "matplotlib", "numba"}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (
                    (path.relative_to(ROOT).as_posix(), prefix + a.name) for a in node.names
                )


LATER = ("evaluators.evaluator", "evaluators.cli", "evaluators.sb3")
FORBIDDEN = {
    "mcp_gym": ("evaluators", "torch", "stable_baselines3", "pandas"),
    "evaluators/bounds": (
        *LATER,
        "gymnasium",
        "pandas",
        "evaluators.measures",
        "evaluators.rollouts",
    ),
    "evaluators/measures": (*LATER, "gymnasium", "evaluators.rollouts", "evaluators.report"),
    "evaluators/rollouts": (*LATER, "evaluators.measures", "evaluators.report"),
    "evaluators/logs": (*LATER, "evaluators.rollouts", "evaluators.report"),
    "evaluators/report": (*LATER, "evaluators.rollouts", "evaluators.logs"),
}


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_go_one_way(folder):
    found = list(imports(folder))
    assert found
    assert [pair for pair in found if pair[1].startswith(FORBIDDEN[folder])] == []


def test_only_the_sb3_modules_import_torch():
    frameworks = ("torch", "stable_baselines3", "sb3_contrib")
    users = {path for path, name in imports("evaluators") if name.startswith(frameworks)}
    assert {path for path in users if "/sb3/" not in path} == {"evaluators/rollouts/sb3.py"}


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
