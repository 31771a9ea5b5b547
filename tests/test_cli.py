"""The commands, run as a user types them."""

import json
import re
import sys

import click
import gymnasium as gym
import pytest
from PIL import Image

from evaluators import Report, RiskEvaluator
from evaluators.cli import main
from evaluators.cli.commands import group
from tests.support import ROOT, Draw, idle

UNIFORM = "MCP-TwoState-v0 --gamma 0.5 --env-kwargs p=0.5 --env-kwargs q=0.5"
CODE = """
import sys
import numpy as np

def lean(observation):
    return int(observation[2] + np.random.normal(0, 0.1) > 0)

def tilt(observation, action, reward, following, terminated, info):
    return abs(following[2])

def leave(observation):
    sys.exit(0)

def crash(observation):
    return 1 / 0
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line and checks its exit status. Returns its words, or else its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(CODE)
    for name, action in (("fast", 0), ("slow", 1)):
        (tmp_path / f"{name}.json").write_text(json.dumps([action] * 7))
    (tmp_path / "log.csv").write_text("cost\n" + "\n".join(map(str, range(1, 101))))

    def call(line, status=0):
        code = main(line.split())
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status == 2 else " ".join(out.split())

    return call


def test_a_bare_audit(run):
    said = run("audit MCP-TwoState-v0 --json out/r.json")
    assert "CVaR 0.95" in said and "1,000 episodes" in said
    report = Report.from_json("out/r.json")
    assert report == RiskEvaluator("MCP-TwoState-v0").evaluate(seed=report.seed)


@pytest.mark.parametrize(
    ("limit", "status", "word"), [(1.99, 0, "PASS"), (1.5, 1, "FAIL"), (1.95, 3, "INCONCLUSIVE")]
)
def test_exit_statuses(run, limit, status, word):
    said = run(f"audit {UNIFORM} --limit cvar:0.95={limit} --episodes 2000 --seed 0", status)
    assert said.startswith(word)
    if word == "INCONCLUSIVE":
        assert " 2,000 episodes" in said  # the whole budget, and no more


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("audit Nowhere-v0", "Nowhere"),
        ("audit CartPole-v1", "--policy"),
        ("audit CartPole-v1 --policy mine:missing", "missing"),
        ("audit CartPole-v1 --policy absent.zip", "absent.zip"),
        ("audit CartPole-v1 --policy mine:leave", "SystemExit"),
        ("audit CartPole-v1 --policy mine:crash", "ZeroDivisionError"),
        ("audit MCP-TwoState-v0 --gamma 2", "gamma"),
        ("audit MCP-TwoState-v0 --gamma agent", "saved agents"),
        ("audit MCP-TwoState-v0 --measure cvar:95", "level"),
        ("audit MCP-TwoState-v0 --measure worst", "must be one of"),
        ("audit MCP-TwoState-v0 --limit 12", "MEASURE=VALUE"),
        ("audit MCP-TwoState-v0 --limit mean=40 --limit mean=50", "twice"),
        ("audit MCP-TwoState-v0 --limit mean=40 --width 1", "--episodes"),
        ("audit MCP-TwoState-v0 --sweep p=0.1 --transitions 10", "--episodes"),
        ("audit MCP-TwoState-v0 --env-kwargs r=1", "'r'"),
        ("audit CartPole-v1 --policy random --floor 1 --cap 1", "not both"),
        ("audit CartPole-v1 --policy random --cost termination --floor 1", "use --cap"),
        ("audit CartPole-v1 --policy random --signal-range a 0 1", "no --signal does"),
        ("audit CartPole-v1 --signal a=reward --signal-range a 0 1 --signal-range a 0 2", "twice"),
        ("audit MCP-TwoState-v0 --cost-range 0 0.5", "outside cost_range"),
        ("audit MCP-TwoState-v0 --cost info:harm", "harm"),
        ("audit MCP-TwoState-v0 --episodes many", "--episodes"),
        ("audit CartPole-v1 --policy mine:crash", "mine.py, line"),
        (
            "audit CartPole-v1 --policy random --cap -30 --limit exceedance:-30=0.01",
            "not below cap",
        ),
        ("certify log.csv --cap 50 --limit cvar:0.9=50", "not below cap"),
        ("certify log.csv --sub-gaussian 0.1", "wider tail"),
        ("certify log.csv --step-means 0 1", "for the noise"),
        ("certify log.csv --return-range 0 100", "holds costs"),
        ("certify log.csv --floor -200", "holds costs"),
        ("certify absent.csv", "absent.csv"),
        ("certify log.csv --json log.csv", "already an input"),
        ("compare MCP-Commute-v0 --policy fast.json", "two or more"),
        ("exact CartPole-v1 --policy random", "tabular"),
        ("replay log.csv", "not a valid"),
    ],
)
def test_errors_are_one_line_with_status_2(run, line, cause):
    message = run(line, 2)
    assert cause in message and message.count("\n") == 1


def test_the_sb3_extra_is_named_when_missing(run, monkeypatch, tmp_path):
    (tmp_path / "model.zip").touch()
    monkeypatch.delitem(sys.modules, "evaluators.sb3", raising=False)
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    assert "[sb3] extra" in run("audit CartPole-v1 --policy model.zip", 2)


def test_certify(run):
    run("certify log.csv --total-range 0 100 --measure cvar:0.9 --confidence 0.9 --json r.json")
    assert Report.from_json("r.json")["cvar:0.9"].high == pytest.approx(98.96855)
    assert "FAIL" in run("certify log.csv --limit cvar:0.9=50", 1)
    run("certify log.csv --sub-gaussian 50 --json tail.json")
    assert Report.from_json("tail.json")["mean"].method == "declared-tail"


def test_certify_selects_and_pools(run, tmp_path):
    rows = ["version,seed,step,cost", "1.1,0,9,50", "1.10,0,9,1", "1.10,1,9,3"]
    (tmp_path / "runs.csv").write_text("\n".join(rows))
    command = "certify runs.csv --total-range 0 100 --measure mean --rows episodes"
    assert "--select" in run(command, 2)
    assert "COLUMN=VALUE" in run(f"{command} --select version", 2)
    assert "twice" in run(f"{command} --select seed=0 --select seed=1", 2)
    assert ".xlsx" in run(f"{command} --sheet eval", 2)
    run(f"{command} --select version=1.10 --pool seed --json r.json")
    assert Report.from_json("r.json")["mean"].estimate == (1 + 3) / 2


def test_a_gate_exits_as_an_audit_does_and_replays(run, tmp_path):
    gate = "compare MCP-Commute-v0 fast.json slow.json --seed 0"
    assert run(f"{gate} --margin mean=0").startswith("PASS")
    assert "should settle it" in run(f"{gate} --margin mean=-1.5 --episodes 100", 3)
    run(f"{gate} --margin mean=0 --margin cvar:5%=1 --json g.json --html g.html", 1)
    assert 'class="verdict fail"' in (tmp_path / "g.html").read_text()
    replayed = run("replay g.json --worst 1 --no-animation")
    assert replayed.startswith("new:") and " old: Episode" in replayed
    swapped = "compare MCP-Commute-v0 old=fast.json new=slow.json --margin mean=0 --seed 0"
    assert run(swapped, 1).startswith("FAIL")
    mixed = "compare MCP-Commute-v0 --policy slow.json fast.json --margin mean=0"
    assert "or neither" in run(mixed, 2)
    (tmp_path / "old.json").write_text("[0, 0, 0, 0, 0, 0, 0]")
    assert "swap them" in run("compare MCP-Commute-v0 old.json slow.json --margin mean=0", 2)
    assert "the new one, and then the old" in run(f"{gate} random --margin mean=0", 2)


def test_compare_exact_and_plan(run, tmp_path):
    said = run("compare MCP-Commute-v0 fast.json --policy slow.json --seed 0 --json c.json")
    differences = json.loads((tmp_path / "c.json").read_text())["differences"]
    # The mean, VaR and CVaR: the fast road is cheaper, but for its jams.
    assert [entry["safer"] for entry in differences] == ["fast.json", "slow.json", "slow.json"]
    assert "In the mean cost, fast.json is better than slow.json by" in said
    run(f"exact {UNIFORM} --measure cvar:0.9 --json e.json")
    (bracket,) = json.loads((tmp_path / "e.json").read_text())["brackets"]
    assert bracket["low"] <= 1.9 <= bracket["high"] < 1.902
    run(f"audit {UNIFORM} --json pilot.json")
    planned = run("plan --accuracy 0.01 --gamma 0.5 --cost-range 0 1 --pilot pilot.json")
    assert "from the pilot" in planned


@pytest.mark.parametrize(
    "audit",
    [
        "MCP-Commute-v0 --policy fast.json --measure cvar:0.9",
        "MCP-Gaussian-v0 --gamma 0.5 --transitions 3000",
        "FrozenLake-v1 --policy random --limit mean=-0.001",
        "Pendulum-v1 --policy random --horizon 5 --episodes 600 --measure var:0.9",
        "CartPole-v1 --policy mine:lean --cost mine:tilt --horizon 8 --episodes 300",
    ],
)
def test_replay_matches_the_record_and_animates(run, audit, tmp_path):
    run(f"audit {audit} --seed 0 --json r.json")
    assert run("replay r.json --worst 2 --trust").count("matches the record") == 2
    animations = [Image.open(path).format for path in tmp_path.glob("r-episode-*.gif")]
    assert animations == ["GIF"] * 2


@pytest.mark.parametrize(
    "audit",
    [
        "CartPole-v1 --policy mine:lean",
        "CartPole-v1 --policy random --cost mine:tilt",
        "CartPole-v1 --policy random --signal tilt=mine:tilt",
        "mine:CartPole-v1 --policy random",
    ],
)
def test_replay_runs_the_code_that_a_record_names_only_if_trusted(run, audit):
    run(f"audit {audit} --horizon 3 --episodes 20 --seed 0 --json r.json")
    assert "--trust" in run("replay r.json --no-animation", 2)
    assert run("replay r.json --no-animation --trust").count("matches the record") == 3


def test_replay_notices_another_policy(run):
    run("audit MCP-Commute-v0 --policy fast.json --seed 0 --json r.json")
    assert "DIFFERS" in run("replay r.json --policy slow.json --no-animation", 1)


@pytest.mark.parametrize(
    ("env", "policy"), [("Taxi-v4", "random"), ("CartPole-v1", "random"), (Draw, idle)]
)
def test_a_traces_steps_add_up_to_its_total(env, policy):
    evaluator = RiskEvaluator(env, gamma=0.9, horizon=30)
    report = evaluator.evaluate(policy, 300, seed=0)
    trace = evaluator.replay(report, policy, worst=1)[0]
    assert trace.to_frame()["so_far"].iloc[-1] == pytest.approx(report.sample.totals.max())


def test_a_trace_pairs_each_cost_with_its_action():
    evaluator = RiskEvaluator("Taxi-v4", horizon=30)
    report = evaluator.evaluate("random", 300, seed=0)
    (trace,) = evaluator.replay(report, "random", worst=1)
    steps = zip(trace.actions, trace.costs, strict=True)
    # Taxi's penalty of 10 is for a wrong pick-up or drop-off, which are the actions 4 and 5.
    assert {action for action, cost in steps if cost == 10} == {4, 5}


def test_an_env_with_no_known_range_leads_to_an_honest_answer(run):
    lander = "audit LunarLander-v3 --policy random --seed 0 --episodes 60 --workers 1"
    assert "(--floor X)" in run(f"{lander} --json r.json")
    assert "matches the record" in run("replay r.json --worst 1 --no-animation")
    said = run(f"{lander} --cap 150 --limit cvar:0.9=100", 1)
    assert "below its minimum of -100, with a floor of -150" in said
    assert "of 60 episodes reached the floor" in said
    assert said == run(f"{lander} --floor -150 --at-least cvar:10%=-100", 1)


def test_a_limit_with_the_wrong_sign_is_refused(run):
    assert "the limit is -15" in run("audit CartPole-v1 --policy random --limit cvar:0.95=15", 2)


def test_false_is_false(run):
    lake = "FrozenLake-v1 --policy random --measure mean --seed 0 --env-kwargs is_slippery="
    assert run(f"audit {lake}false") == run(f"audit {lake}False") != run(f"audit {lake}true")


def test_a_plan_takes_an_episodic_target_from_its_pilot(run, tmp_path):
    run("audit CartPole-v1 --policy random --seed 0 --json r.json")
    assert "one episode" in run("plan --measure mean --accuracy 0.1 --pilot r.json --json p.json")
    budget = json.loads((tmp_path / "p.json").read_text())["default"]
    # A random episode of CartPole takes about 22 steps.
    assert budget["transitions"] / budget["episodes"] == pytest.approx(22, abs=2)
    assert "the pilot has 1" in run("plan --accuracy 0.1 --pilot r.json --gamma 0.9", 2)


def test_an_events_direction_is_declared_and_decides_a_gate(run):
    # Only the fast road has steps that cost 1.
    gate = "compare MCP-Commute-v0 fast.json slow.json --event cheap=reward>=-1 --seed 0"
    gate += " --margin cheap=0.1"
    assert "--unwanted cheap" in run(gate, 2)
    assert run(f"{gate} --wanted cheap").startswith("PASS")
    assert run(f"{gate} --unwanted cheap", 1).startswith("FAIL")
    assert "keep one" in run(f"{gate} --wanted cheap --unwanted cheap", 2)
    assert "no --event" in run(f"{gate} --unwanted other", 2)


def test_declarations_in_returns_are_negated(run, tmp_path):
    (tmp_path / "returns.csv").write_text("return\n1\n4\n")
    run("certify returns.csv --return-range 0 10 --json r.json")
    assert Report.from_json("r.json").sample.total_range == (-10, 0)
    run("certify returns.csv --floor 2 --json r.json")
    assert Report.from_json("r.json").sample.totals.tolist() == [-2, -4]


def test_step_means_makes_the_tail_that_of_each_steps_noise(run):
    audit = "audit MCP-Gaussian-v0 --gamma 0.5 --episodes 20 --seed 0 --json r.json"
    run(f"{audit} --sub-gaussian 5 --step-means -9 9")
    assert Report.from_json("r.json").run["settings"]["tail"]["class"] == "NoisyCosts"


def test_options_reach_the_report(run):
    options = "--confidence 0.99 --side upper --stochastic --measure mean --episodes 30 --seed 7"
    signal = "--signal fall=termination --measure fall:cvar:0.5 --signal-range fall 0 1"
    events = "--event ever=reward>0 --final-event last=termination"
    run(f"audit CartPole-v1 --policy random {options} {signal} {events} --json r.json")
    report = Report.from_json("r.json")
    assert (report.confidence, report.request.side) == (0.99, "upper")
    assert (report.episodes, report.seed) == (30, 7)
    assert report.run["policy"]["deterministic"] is False
    assert [found.measure.key for found in report][:2] == ["mean", "cvar:0.5"]
    signals = report.run["settings"]["signals"]
    assert (signals["ever"]["when"], signals["last"]["when"]) == ("ever", "end")
    assert signals["fall"]["declared"]["total_range"] == [0, 1]


def test_the_manual_lists_each_option_under_the_commands_that_take_it():
    documented = set()
    commands = []
    for line in (ROOT / "docs/cli.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("For `"):
            commands = re.findall(r"`(\w+)`", line)
        elif line.startswith("| `--"):
            options = re.findall(r"`(--[\w-]+)", line.split("|")[1])
            documented |= {(command, option) for command in commands for option in options}
    assert documented == {
        (name, option)
        for name, command in group.commands.items()
        for parameter in command.params
        if isinstance(parameter, click.Option)
        for option in parameter.opts + parameter.secondary_opts
    }


@pytest.mark.parametrize("policy", ["random", "table.json"])
def test_a_replay_outlives_an_env_that_cannot_draw(policy, tmp_path, monkeypatch, capsys):
    def no_display(self):
        raise RuntimeError("there is no display")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.json").write_text(str([1] * 16))
    env = "CartPole-v1" if policy == "random" else "FrozenLake-v1"
    assert main(["audit", env, "--policy", policy, "--episodes", "30", "--json", "r.json"]) == 0
    monkeypatch.setattr(type(gym.make(env).unwrapped), "render", no_display)
    assert main(["replay", "r.json", "--worst", "1"]) == 0
    printed = capsys.readouterr()
    assert "matches the record" in printed.out
    assert "no animation, since the env could not draw: there is no display" in printed.err


@pytest.mark.parametrize("shared", ["policy", "config"])
def test_a_module_never_stands_in_for_another_of_its_name(shared, run, tmp_path):
    names = ("policy", "policy") if shared == "policy" else ("first", "second")
    for action, name in enumerate(names):
        (tmp_path / f"v{action}").mkdir()
        code = f"def act(observation): return {action}"
        if shared == "config":
            (tmp_path / f"v{action}/config.py").write_text(code)
            code = "from config import act"
        (tmp_path / f"v{action}/{name}.py").write_text(code)
    said = run(f"compare CartPole-v1 v0/{names[0]}.py:act v1/{names[1]}.py:act", status=2)
    assert f"v1/{shared}.py cannot be loaded, since" in said


def test_a_module_never_stands_in_for_a_missing_file(run):
    run("audit CartPole-v1 --policy mine:lean --episodes 5")
    assert "there is no file" in run("audit CartPole-v1 --policy typo/mine.py:lean", status=2)


def test_a_gate_does_not_guess_which_name_is_the_new_one(run):
    gate = "compare MCP-Commute-v0 {}=fast.json {}=slow.json --margin cvar:0.95=1 --seed 0"
    assert "named new and old" in run(gate.format("baseline", "candidate"), status=2)
    run(gate.format("old", "candidate"), status=0)
    run(gate.format("candidate", "old"), status=1)
