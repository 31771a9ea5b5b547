"""Every runnable block of the manual, and every example, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evaluators
import mcp_gym
from evaluators.cli.commands import group
from mcp_gym.envs import PROCESSES
from tests.support import ROOT, ZOO

#: ``python`` and ``bash`` blocks run here. A ``sh`` block is set-up, which CI runs itself.
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w#-])--[a-z][a-z-]*")
#: A block, a span, or an entry of the API page.
CODE = re.compile(r"^```.*?^```|`[^`]+`|^::: \S+", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXPECTED = {
    "constrained": r"(?s)True +True.*False +False.*\nPASS: The mean speeding cost",
    "cost_of_failure": r"(?s)FrozenLake-v1 under PPO.*CartPole-v1 under PPO",
    "gate": "^PASS",
    "inventory_from_a_log": r"(?s)^PASS.*\nAll 3 intervals hold the exact answer",
    "quantized": "^PASS",
    "seeds": r"PPO \(5 runs\) and A2C \(5 runs\)",
    "wind": r"^FAIL: A limit is broken in \d of 4 scenarios",
    "rates": r"slope is -0\.(4[5-9]|5[0-5])",
    "training_band": r"at (\d+) of \1 checkpoints",
}
#: Where the manual expects a clone of the RL Zoo's trained agents.
AGENTS_FOLDER = "rl-trained-agents"
#: The examples that take a published agent.
AGENTS = {"quantized": "ppo/Pendulum-v1_1", "wind": "ppo/LunarLander-v2_1"}


def run(command, folder):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    env["LOKY_MAX_CPU_COUNT"] = "1"  # other tests have the other cores, so workers would only wait
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return BLOCK.findall(read(page))


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order(page, tmp_path):
    script = ["import subprocess"]
    for language, code in blocks(page):
        if AGENTS_FOLDER in code and not ZOO.exists():
            continue  # the published agents are optional
        if language == "bash":
            code = f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
        script.append(code)
    (tmp_path / AGENTS_FOLDER).symlink_to(ZOO)
    (tmp_path / "page.py").write_text("\n".join(script), encoding="utf-8")
    run([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_an_example_shows_what_it_says(example, tmp_path):
    command = [sys.executable, str(example)]
    if example.stem in AGENTS:
        if not ZOO.exists():
            pytest.skip("the published agents are not here")
        command.append(str(ZOO / AGENTS[example.stem]))
    assert re.search(EXPECTED[example.stem], run(command, tmp_path))


def test_every_option_that_the_manual_mentions_exists():
    options = {"--help", "--version"}
    for command in group.commands.values():
        for parameter in command.params:
            options |= {*parameter.opts, *parameter.secondary_opts}
    mentioned = {option for page in PAGES for option in OPTION.findall(read(page))}
    assert "--policy" in mentioned
    assert mentioned - options == set()


def test_the_manual_shows_every_env_and_public_name_as_code():
    code = " ".join(match for page in PAGES for match in CODE.findall(read(page)))
    words = set(re.findall(r"MCP-[\w-]+|\w+", code))
    assert {*PROCESSES, *evaluators.__all__, *mcp_gym.__all__} - words == set()
