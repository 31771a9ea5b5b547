"""ONNX files and sessions."""

import hashlib
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from evaluators import Mean, RiskEvaluator
from evaluators.cli import main
from evaluators.policies.forms import open_onnx
from tests.policies.plain import FORM, VECTOR, Then, assert_plain, evaluate, greedy, mlp

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.onnx"


def export(network, path, *examples, names=("x",), any_batch=True, **options):
    axes = {name: {0: "batch"} for name in names} if any_batch else None
    options |= {"input_names": list(names), "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(network, examples or (torch.zeros(1, 3),), path, **options)
    return path


def with_external_data(path):
    model = onnx.load(path)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path.with_name("weights.bin")


@pytest.mark.parametrize("batch", [None, (1,), (5,), ()], ids=str)
def test_any_size_of_batch_or_none(batch, path):
    example = torch.zeros(*(batch if batch is not None else (1,)), 3)
    report = evaluate(export(mlp(), path, example, any_batch=batch is None))
    assert_plain(report, greedy(mlp()))
    assert report.collection.width > 1


def test_a_path_or_a_session_or_a_module_here_and_in_workers(path):
    export(mlp(), path)
    weights = with_external_data(path)
    opened, session = open_onnx(path), onnxruntime.InferenceSession(path)
    assert opened.session.get_session_options().intra_op_num_threads == 1
    for policy in (session, mlp(3, torch.nn.Dropout()), str(path)):
        report = evaluate(policy, workers=2)
        assert report.used_workers
        assert_plain(report, greedy(mlp()))
    weights.unlink()
    with pytest.raises(FileNotFoundError, match=r"weights in 'weights\.bin'"):
        evaluate(path)


class Joined(Then):
    def forward(self, at, level):
        return self.network(at * (2 * level[:, None] - 1))


@pytest.mark.parametrize("kind", ["dict", "tuple"])
def test_several_inputs(kind, path):
    parts = {"x": spaces.Box(-1, 1, (3,)), "level": spaces.Discrete(2)}
    space = spaces.Dict(parts) if kind == "dict" else spaces.Tuple(parts.values())
    export(Joined(mlp()), path, torch.zeros(1, 3), torch.zeros(1).long(), names=list(parts))

    def act(seen):
        at, level = (seen["x"], seen["level"]) if kind == "dict" else seen
        return greedy(mlp())(at * (2 * level - 1))

    assert_plain(evaluate(path, space), act, space)
    with pytest.raises(ValueError, match=r"inputs \['x', 'level'\], but .* one part" + FORM):
        evaluate(path)


def test_several_outputs(path):
    names = ["best", "worst"]
    export(Then(mlp(), lambda y: (y.argmax(1), y.argmin(1))), path, output_names=names)
    with pytest.raises(ValueError, match=r"outputs \['best', 'worst'\]" + FORM):
        evaluate(path)


@pytest.mark.parametrize(
    ("example", "space", "message"),
    [
        (torch.zeros(1, 3), spaces.Box(-1, 1, (4,)), r"an observation has shape \(4,\)"),
        (torch.zeros(1, 3), spaces.Discrete(3), r"an observation has shape \(\)"),
        (torch.zeros(1, 3).long(), spaces.Box(-1, 1, (3,)), "as int64, but the env gives float32"),
        (torch.zeros(1, 1, 1, 3), spaces.Box(0, 255, (1, 1, 3), np.uint8), "from 0 to 1"),
    ],
)
def test_inputs_that_do_not_fit(example, space, message, path):
    export(Then(mlp(), before=lambda x: x.float().flatten(1)), path, example)
    with pytest.raises(ValueError, match=message + FORM):
        evaluate(path, space)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(16)], ids=type)
def test_a_file_in_training_mode_is_refused(layer, path):
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    with pytest.raises(ValueError, match="exported in training mode"):
        evaluate(export(mlp(3, layer), path, torch.zeros(2, 3), **options))


def test_a_file_that_draws_is_not_said_to_repeat(path):
    export(Then(mlp(), lambda y: (y + torch.randn_like(y)).argmax(1)), path)
    assert not evaluate(path, deterministic=False).collection.reproducible


def test_a_damaged_or_absent_file(path):
    with pytest.raises(FileNotFoundError, match="no ONNX file at"):
        evaluate(path)
    for data in (export(mlp(), path).read_bytes()[:-200], b""):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"cannot load .*agent\.onnx.*export or copy it again"):
            evaluate(path)


def test_the_exact_law(path):
    torch.manual_seed(0)
    table = torch.nn.Embedding(7, 2)
    export(table, path, torch.zeros(1).long(), any_batch=False)
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=0.9)
    assert evaluator.exact(path)["mean"] == evaluator.exact(table.weight.argmax(1).tolist())["mean"]


def test_a_file_that_rarely_draws_another_action_has_no_exact_law(path):
    def mostly_zero(values):
        return (torch.rand_like(values[:, 0]) < 1e-6).long()

    export(Then(torch.nn.Embedding(7, 2), mostly_zero), path, torch.zeros(1).long())
    with pytest.raises(ValueError, match="depends on the state alone"):
        RiskEvaluator("MCP-Commute-v0", Mean(), gamma=0.9).exact(path)


def test_a_record_replays_from_the_very_file(path, capsys):
    export(mlp(2, inputs=4), path, torch.zeros(1, 4))
    weights, record = with_external_data(path), path.with_name("record.json")
    audit = ["audit", "CartPole-v1", "--policy", str(path), "--episodes", "40"]
    assert main([*audit, "--json", str(record)]) == 0
    assert hashlib.sha256(path.read_bytes()).hexdigest() in record.read_text()
    replay = ["replay", str(record), "--no-animation"]
    assert main(replay) == 0
    weights.write_bytes(bytes(weights.stat().st_size))
    assert main(replay) == 2
    assert "its external data's SHA-256 differs" in capsys.readouterr().err
    export(mlp(2, inputs=4), path, torch.zeros(1, 4))
    assert main(replay) == 2
    assert "its SHA-256 differs" in capsys.readouterr().err
    assert main([*audit, "--frame-stack", "4"]) == 2
    assert "would run without them" in capsys.readouterr().err


def test_each_library_is_loaded_only_for_its_own_policies(path):
    export(mlp(2, inputs=4), path, torch.zeros(1, 4))
    code = f"""
import sys
from evaluators import RiskEvaluator
evaluator = RiskEvaluator("CartPole-v1")
evaluator.evaluate(lambda observation: 0, 5)
assert not {{"torch", "onnx", "onnxruntime"}} & set(sys.modules)
evaluator.evaluate({str(path)!r}, 5)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


class WithValues(torch.nn.Module):
    """As SB3's policies are exported: actions, then a value and a log-probability for each."""

    def __init__(self, to_actions):
        super().__init__()
        self.network = mlp()
        self.to_actions = to_actions

    def forward(self, x):
        y = self.network(x)
        return y[:, :1] + 1, self.to_actions(y), y.sum(dim=1)


@pytest.mark.parametrize(
    ("space", "to_actions", "names"),
    [
        (spaces.Discrete(3), lambda y: y.argmax(dim=1), None),
        (spaces.Box(-1, 1, (2,)), lambda y: y[:, :2].tanh(), None),
        (spaces.Box(-1, 1, (1,)), lambda y: y[:, :1].tanh(), ["value", "actions", "log_prob"]),
    ],
)
def test_the_actions_among_several_outputs(space, to_actions, names, path):
    export(WithValues(to_actions), path, any_batch=False, output_names=names)
    alone = export(Then(mlp(), to_actions), path.with_name("alone.onnx"), any_batch=False)
    totals = [evaluate(str(file), VECTOR, space).sample.totals for file in (path, alone)]
    assert np.ptp(totals[0]) > 0
    assert list(totals[0]) == list(totals[1])


def test_outputs_of_one_shape_are_refused_with_code_that_keeps_its_lines(path, capsys):
    export(WithValues(lambda y: y[:, :1].tanh()), path, any_batch=False)
    assert main(["audit", "Pendulum-v1", "--policy", str(path)]) == 2
    message = capsys.readouterr().err
    assert "name that output 'actions'" in message
    assert "\n    def policy(x):\n        output = " in message
