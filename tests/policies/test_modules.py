"""Torch modules that return actions or action values."""

import copy
import textwrap

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import evaluators
from evaluators import Mean, RiskEvaluator
from tests.policies.plain import (
    EPISODES,
    FORM,
    PAIR,
    THREE,
    VECTOR,
    Shown,
    Then,
    assert_plain,
    evaluate,
    greedy,
    mlp,
    row,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
TWO = spaces.Discrete(2)
PARTS = spaces.MultiDiscrete([2, 3], start=[1, -1])


@pytest.mark.parametrize(
    ("space", "outputs", "after", "meaning"),
    [
        (THREE, 3, lambda y: y, lambda y: y.argmax()),
        (THREE, 3, lambda y: y.argmax(1), lambda y: y.argmax()),
        (THREE, 3, lambda y: y.argmax(1, keepdim=True), lambda y: y.argmax()),
        (THREE, 3, lambda y: y.squeeze(), lambda y: y.argmax()),
        (TWO, 1, lambda y: y > 0, lambda y: int(y > 0)),
        (spaces.Discrete(3, start=-1), 3, lambda y: y, lambda y: y.argmax() - 1),
        (spaces.Discrete(3, start=-1), 3, lambda y: y.argmax(1) - 1, lambda y: y.argmax() - 1),
        (PARTS, 5, lambda y: y, lambda y: [y[:2].argmax() + 1, y[2:].argmax() - 1]),
        (
            spaces.MultiDiscrete([3, 3]),
            6,
            lambda y: y.view(-1, 2, 3),
            lambda y: [y[:3].argmax(), y[3:].argmax()],
        ),
        (spaces.MultiBinary(2), 2, lambda y: y > 0, lambda y: y > 0),
        (PAIR, 2, torch.tanh, torch.tanh),
        (spaces.Box(-1, 1, (1,)), 1, lambda y: y[:, 0].tanh(), torch.tanh),
        # In single precision, 0.4 is a little over the edge.
        (
            spaces.Box(-0.4, 0.4, (2,), np.float64),
            2,
            lambda y: y.clamp(-0.4, 0.4),
            lambda y: y.clamp(-0.4, 0.4),
        ),
    ],
)
def test_outputs_that_have_one_reading(space, outputs, after, meaning):
    network = mlp(outputs)
    report = evaluate(Then(network, after), VECTOR, space)
    assert_plain(report, lambda seen: meaning(network(row(seen))[0]), VECTOR, space)
    assert report.collection.width > 1


@pytest.mark.parametrize(
    ("space", "outputs", "after", "message"),
    [
        (TWO, 1, lambda y: y, "a logit, a probability or the action"),
        (TWO, 1, lambda y: y[:, 0].sigmoid(), "a logit, a probability or the action"),
        (THREE, 4, lambda y: y, r"shape \(4,\) for each observation"),
        (THREE, 3, lambda y: (y.argmax(1), y[:, :1], y[:, 0]), "returns 3 outputs"),
        (THREE, 3, lambda y: {"logits": y}, r"keys \['logits'\]"),
        (THREE, 3, lambda y: y.argmax(1) + 1, r"action 3, which is outside"),
        (THREE, 3, lambda y: y.argmax(1) - 1, r"action -1, which is outside"),
        (PAIR, 2, lambda y: y.sign() * 1.0001, "outside Box"),
        (THREE, 3, lambda y: y * np.nan, "NaN"),
        (PAIR, 2, lambda y: y + 5, "clipped, rescaled or left as it is.*ClipAction"),
        (PAIR, 2, lambda y: y * np.nan, "nan"),
        (PAIR, 4, torch.tanh, r"shape \(4,\)"),
        (spaces.MultiDiscrete([2, 2]), 4, lambda y: y, r"shape \(4,\)"),
        (spaces.MultiBinary(2), 2, torch.sigmoid, "a logit, a probability"),
        (THREE, 3, lambda y: y.softmax(0), r"softmax\(dim=0\)"),
    ],
)
def test_outputs_that_would_take_a_guess(space, outputs, after, message):
    with pytest.raises(ValueError, match=message + FORM):
        evaluate(Then(mlp(outputs), after), VECTOR, space)


@pytest.mark.parametrize(
    ("space", "outputs", "after", "meaning"),
    [
        (TWO, 1, lambda y: y, lambda y: int(y > 0)),
        (THREE, 3, lambda y: (y.argmax(1), y), lambda y: y.argmax()),
        (PAIR, 2, lambda y: 9 * y, lambda y: (9 * y).clamp(-1, 1)),
    ],
)
def test_the_form_in_an_error_runs(space, outputs, after, meaning):
    network = mlp(outputs)
    names = {"module": Then(network, after), "evaluators": evaluators, "torch": torch}
    with pytest.raises(ValueError, match=FORM) as caught:
        evaluate(names["module"], VECTOR, space)
    exec(textwrap.dedent("\n".join(str(caught.value).splitlines()[1:5])), names)
    report = evaluate(names["policy"], VECTOR, space)
    assert_plain(report, lambda seen: meaning(network(row(seen))[0]), VECTOR, space)


@pytest.mark.parametrize(
    ("after", "message"),
    [(lambda y: y, "cannot tell values from logits"), (lambda y: y.argmax(1), "nothing to sample")],
)
def test_only_a_distribution_is_sampled(after, message):
    with pytest.raises(ValueError, match=message + FORM):
        evaluate(Then(mlp(), after), deterministic=False)


def test_a_module_that_samples_for_itself():
    class Actor(Then):
        def forward(self, x, deterministic=False):
            logits = self.network(x)
            return logits.argmax(1) if deterministic else torch.multinomial(logits.softmax(1), 1)

    actor = Actor(mlp())
    certain = evaluate(actor)
    assert_plain(certain, greedy(actor.network))
    for module in (actor, Then(mlp(), lambda y: torch.multinomial(y.softmax(1), 1))):
        first, second = (evaluate(module, deterministic=False).sample.totals for _ in range(2))
        assert np.array_equal(first, second)
        assert not np.array_equal(first, certain.sample.totals)


def test_it_acts_in_eval_mode_and_is_left_as_it_was():
    seen = set()
    network = mlp(3, nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Dropout(0.5))
    network[3].eval()
    module = Then(network, before=lambda x: seen.add(torch.is_grad_enabled()) or x)
    modes, before = [layer.training for layer in module.modules()], copy.deepcopy(network)
    report = evaluate(module)
    with pytest.raises(ValueError, match="cannot tell values"):
        evaluate(module, deterministic=False)
    assert [layer.training for layer in module.modules()] == modes
    assert torch.equal(network[1].running_mean, before[1].running_mean)
    assert seen == {False}
    assert_plain(report, greedy(before.eval()))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_inputs_take_the_modules_precision(dtype):
    network = mlp().to(dtype)
    assert_plain(evaluate(network), lambda seen: network(torch.tensor(seen).to(dtype)).argmax())


def test_inputs_go_to_the_modules_device():
    class Elsewhere(Then):
        def forward(self, x):
            return torch.full((len(self.network(x)),), 2 * (x.device.type == "meta"))

    assert set(evaluate(Elsewhere(mlp().to("meta"))).sample.totals) == {2 * (1 + 3 + 9 + 27)}


def test_discrete_observations_are_indices():
    torch.manual_seed(0)
    table, states = nn.Embedding(9, 3), spaces.Discrete(9)
    assert_plain(evaluate(table, states), lambda seen: table.weight[seen].argmax(), states)


def test_dict_observations():
    space = spaces.Dict(at=VECTOR, level=spaces.Discrete(2), keys=spaces.MultiBinary(2))
    network = mlp(inputs=7)

    def joined(x):
        assert x["keys"].dtype == torch.float32
        return torch.cat([x["at"], nn.functional.one_hot(x["level"], 2), x["keys"]], dim=1)

    def act(seen):
        return greedy(network)([*seen["at"], *np.eye(2)[seen["level"]], *seen["keys"]])

    assert_plain(evaluate(Then(network, before=joined), space), act, space)


def test_pixels_are_never_scaled_on_a_guess():
    space = spaces.Box(0, 255, (2, 2, 3), np.uint8)
    network = nn.Sequential(nn.Flatten(), mlp(inputs=12))
    report = evaluate(Then(network, before=lambda x: x / 255 - 0.5), space)
    assert_plain(report, lambda seen: greedy(network)(seen / 255 - 0.5), space)
    with pytest.raises(ValueError, match="raises RuntimeError.*uint8" + FORM):
        evaluate(network, space)


def test_it_may_change_its_input_in_place():
    module = Then(mlp().double(), before=lambda x: x.mul_(0))
    firsts = [
        evaluate(policy, cost=lambda before, *rest: before[0]).sample.totals
        for policy in (module, "random")
    ]
    assert np.array_equal(*firsts)


EXAMPLE = torch.zeros(2, 3)
ANY_BATCH = ({0: torch.export.Dim("batch")},)
COMPILERS = {
    "script": torch.jit.script,
    "trace": lambda network: torch.jit.trace(network, EXAMPLE, check_trace=False),
    "frozen": lambda network: torch.jit.freeze(torch.jit.script(network)),
    "program": lambda network: torch.export.export(network, (EXAMPLE,), dynamic_shapes=ANY_BATCH),
    "batch of one": lambda network: torch.export.export(network, (EXAMPLE[:1],)).module(),
    "part": lambda network: nn.Sequential(COMPILERS["program"](network).module()),
}


@pytest.mark.parametrize("name", COMPILERS)
def test_scripted_and_exported_modules(name):
    network = mlp(3, nn.BatchNorm1d(16), nn.Dropout(0.5)).train(name == "script")
    report = evaluate(COMPILERS[name](network))
    assert_plain(report, greedy(network.eval()))
    assert (report.collection.width > 1) == (name != "batch of one")


@pytest.mark.parametrize("name", ["trace", "program"])
@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(16)], ids=type)
def test_a_training_mode_that_cannot_be_left_is_refused(name, layer):
    with pytest.raises(ValueError, match="traced or exported in training mode"):
        evaluate(COMPILERS[name](mlp(3, layer)))


class OfNumpy(Then):
    def forward(self, observation):
        return self.after(self.network(torch.from_numpy(observation).float()))


class Planner(Then):
    def forward(self, observation):
        x = torch.tensor(observation, dtype=torch.float32, requires_grad=True)
        with_respect_to_x = torch.autograd.grad(self.network(x).sum(), x)[0]
        return with_respect_to_x[:2].numpy()


@pytest.mark.parametrize(
    ("module", "space"),
    [
        (OfNumpy(mlp(), lambda y: int(y.softmax(0).argmax())), THREE),
        (OfNumpy(mlp(2), lambda y: 9 * y.detach().numpy()), PAIR),
        (Then(mlp(2), lambda y: 9 * y, lambda x: torch.as_tensor(x).float()), PAIR),
        (Then(nn.Identity(), lambda x: -0.3 * x[:2]), PAIR),
        (Planner(mlp()), PAIR),
    ],
)
def test_a_module_of_one_numpy_observation_is_a_plain_function(module, space):
    def act(observation):
        with torch.set_grad_enabled(isinstance(module, Planner)):
            return module(observation)

    assert_plain(evaluate(module, VECTOR, space), act, VECTOR, space)


def test_a_module_may_read_the_env():
    env = Shown()
    expert = Then(nn.Identity(), lambda observation: env.age % 3)
    totals = RiskEvaluator(env, Mean()).evaluate(expert, 5).sample.totals
    assert set(totals) == {0 + 1 * 3 + 2 * 9 + 0}


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.memory = nn.GRUCell(3, 2), None

    def forward(self, x):
        self.memory = self.cell(x, self.memory)
        return self.memory


class Cleared(Leaky):
    def reset(self):
        self.memory = None


class LeakyOfNumpy(Leaky):
    def forward(self, observation):
        return super().forward(torch.from_numpy(observation).float()).numpy()


def test_memory_is_refused_unless_it_is_cleared():
    for leaky in (Leaky(), LeakyOfNumpy()):
        with pytest.raises(ValueError, match="carries something from one episode to the next"):
            evaluate(leaky, VECTOR, PAIR)
    module = Cleared()
    report = evaluate(module, VECTOR, PAIR)
    assert_plain(report, lambda seen: module(row(seen))[0], VECTOR, PAIR, reset=module.reset)


def test_a_module_that_mixes_its_rows_gets_batches_of_one():
    module = Then(mlp(2), lambda y: y / y.norm())
    assert_plain(evaluate(module, VECTOR, PAIR), lambda seen: module(row(seen))[0], VECTOR, PAIR)


#: Each adds a thousandth of other rows' outputs to a row's own, which seldom changes its action.
FAINT_MIXES = {
    "earlier rows": lambda y: y + 1e-3 * (y.cumsum(0) - y),
    "later rows": lambda y: y + 1e-3 * (y.flip(0).cumsum(0).flip(0) - y),
    "distribution": lambda y: torch.distributions.Categorical(logits=y + 1e-3 * (y.mean(0) - y)),
}


@pytest.mark.parametrize("name", FAINT_MIXES)
@pytest.mark.parametrize("steps", [1, 4])
def test_a_module_whose_mixing_seldom_changes_an_action_gets_batches_of_one(name, steps):
    module = Then(mlp(), FAINT_MIXES[name], before=lambda x: x.view(len(x), 3))
    assert evaluate(module, VECTOR, THREE, steps).collection.width == 1


def test_vector_wrappers_prepare_its_observations():
    normalized = VecNormalize(DummyVecEnv([Shown] * 2), clip_obs=1.0)
    normalized.obs_rms.mean, normalized.obs_rms.var = np.full(3, 0.2), np.full(3, 0.25)
    normalized.obs_rms.count = 100
    network, frames = mlp(inputs=6), []

    def act(observation):
        frames.append(np.clip((observation - 0.2) / 0.5, -1, 1))
        return greedy(network)(np.concatenate([np.zeros(3), *frames])[-6:])

    evaluator = RiskEvaluator(VecFrameStack(normalized, 2), Mean())
    assert_plain(evaluator.evaluate(network, EPISODES, seed=0), act, reset=frames.clear)


def test_exact_law_and_replay_on_a_tabular_env():
    torch.manual_seed(0)
    table = nn.Embedding(7, gym.make("mcp_gym:MCP-Commute-v0").action_space.n)
    module = nn.Sequential(table, nn.Dropout(0.5))
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=0.9)
    assert (
        evaluator.exact(module)["mean"] == evaluator.exact(table.weight.argmax(1).tolist())["mean"]
    )
    report = evaluator.evaluate(module, 50, seed=0)
    assert [trace.matches for trace in evaluator.replay(report, module)] == [True] * 3
