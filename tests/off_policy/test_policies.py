"""Policies that are asked about a log, and the logs that `RiskEvaluator.log` writes."""

import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import distributions

from evaluators import Cost, Event, Mean, Return, RiskEvaluator, batched, certify, read_log
from evaluators.policies.logged_steps import LoggedSteps
from evaluators.policies.stages import Stack
from tests.off_policy.tables import coins, read_coins
from tests.support import Draw, contains

pytestmark = pytest.mark.usefixtures("brief_ageing")
COINS = coins(200, 3)
RATIOS = (COINS["new"] / COINS["old"]).to_numpy()
SEEDED = {"seed": 0, "device": "cpu"}


def ratios(log, target, behaviour="probability", **options):
    return read_log(log, behaviour=behaviour, target=target, **options).course.decisions.ratios


class Head(torch.nn.Module):
    def __init__(self, head, inputs=4, outputs=2):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.layer = head, torch.nn.Linear(inputs, outputs)

    def forward(self, observations):
        return self.head(self.layer(observations))


@pytest.fixture(scope="module")
def poles():
    return RiskEvaluator("CartPole-v1", [Mean()], horizon=5).log("random", 40, seed=0)


def observed(log):
    return torch.as_tensor(log.filter(like="observation").to_numpy(np.float32, copy=True))


@pytest.mark.parametrize(
    "target",
    [
        [[0.75, 0.25]],
        {0: {0: 0.75, 1: 0.25}},
        distributions.Bernoulli(0.25),
        distributions.Categorical(torch.tensor([0.75, 0.25])),
        distributions.OneHotCategorical(torch.tensor([0.75, 0.25])),
        lambda state: distributions.Categorical(torch.tensor([0.75, 0.25])),
        batched(lambda states: distributions.Bernoulli(torch.full((len(states),), 0.25))),
    ],
)
def test_each_form_of_one_policy_gives_its_column(target):
    assert ratios(COINS, target, "old") == pytest.approx(RATIOS, rel=1e-6)


@pytest.mark.parametrize("target", [[1], lambda state: 1, batched(np.ones_like)])
def test_a_sure_policy_weights_only_the_steps_that_agree(target):
    assert ratios(COINS, target, "old") == pytest.approx(2.0 * COINS["action"])


def test_a_table_may_have_labels():
    log = COINS.assign(state="mild", action=np.where(COINS["action"], "treat", "wait"))
    table = pd.DataFrame({"treat": [0.25, 1], "wait": [0.75, 0]}, index=["mild", "grave"])
    assert ratios(log, table, "old") == pytest.approx(RATIOS)
    assert ratios(log, {"mild": "treat"}, "old") == pytest.approx(2.0 * COINS["action"])
    with pytest.raises(ValueError, match=r"row 0 .*no entry for the state 'mild'"):
        ratios(log, {"Mild": "treat"}, "old")
    with pytest.raises(ValueError, match="is not among the table's"):
        ratios(log, {"mild": "Treat"}, "old")


def test_a_function_with_memory_sees_each_episode_in_order():
    class Alternating:
        def reset(self):
            self.steps = 0

        def __call__(self, state):
            self.steps += 1
            return self.steps % 2

    agrees = COINS["action"] == (COINS["step"] + 1) % 2
    assert ratios(COINS.sort_values(["step", "episode"]), Alternating(), "old") == pytest.approx(
        2.0 * agrees
    )
    with pytest.raises(TypeError, match="a method of an object that has a reset"):
        ratios(COINS, Alternating().__call__, "old")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([[1.0]], "the action 1 is not among the table's"),
        ([[0.5, 0.6]], "must be non-negative and sum to 1"),
        (COINS["new"], "put them in a column"),
        (lambda state, rng: 0, "gives no probabilities"),
        (lambda state: int(np.random.random() < 1e-9), "draws at random"),
        (lambda state, calls=itertools.count(): next(calls) // 100 % 2, "remembers other"),  # noqa: B008
        (lambda state: np.array([0.75, 0.25]), "Categorical of them"),
        (distributions.Normal(0.0, 1.0), "as clipped or discrete ones are"),
        (distributions.Bernoulli(torch.tensor([0.5, 0.5])), "draws shape"),
        (object(), "must be a column's name"),
    ],
)
def test_a_policy_that_would_take_a_guess_is_refused(target, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_coins(COINS, target=target)


def test_a_module_gives_its_distributions_probabilities_or_its_mode(poles):
    module = Head(lambda logits: distributions.Categorical(logits=logits))
    probabilities = module(observed(poles)).probs.detach().numpy()
    taken = probabilities[np.arange(len(poles)), poles["action"]]
    assert ratios(poles, module) == pytest.approx(2 * taken, rel=1e-5)
    greedy = probabilities.argmax(axis=1) == poles["action"]
    assert ratios(poles, module, deterministic=True) == pytest.approx(2.0 * greedy)
    assert module.training


def test_a_module_is_told_whether_to_be_deterministic(poles):
    class Actor(Head):
        def forward(self, observations, deterministic=True):
            distribution = super().forward(observations)
            return distribution.mode if deterministic else distribution.sample()

    actor = Actor(lambda logits: distributions.Categorical(logits=logits))
    is_greedy = actor(observed(poles)).numpy() == poles["action"]
    assert ratios(poles, actor, deterministic=True) == pytest.approx(2.0 * is_greedy)
    with pytest.raises(ValueError, match=r"draws at random|memory or noise"):
        ratios(poles, actor)


@pytest.mark.parametrize("mark", [batched, lambda module: module], ids=["batched", "module"])
def test_a_policy_of_batches_with_a_reset_is_refused(mark):
    class Remembering(torch.nn.Module):
        def reset(self):
            pass

        def forward(self, states):
            return np.ones(len(states), int)

    with pytest.raises(ValueError, match=r"has a reset\(\), and so may have memory"):
        ratios(COINS, mark(Remembering()), "old")


def test_a_module_that_mixes_its_rows_is_refused(poles):
    with pytest.raises(ValueError, match="mixes the rows of a batch"):
        ratios(poles, Head(lambda logits: distributions.Categorical((50 * logits).softmax(dim=0))))


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl", "named"])
def test_observations_may_be_numbered_columns_or_arrays(poles, form, tmp_path):
    module, path = (
        Head(lambda logits: distributions.Categorical(logits=logits)),
        tmp_path / f"log.{form}",
    )
    parts = [f"observation_{index}" for index in range(4)]
    packed = poles.drop(columns=parts).assign(obs=poles[parts].to_numpy().tolist())
    options = {}
    if form == "csv":
        poles[poles.columns[::-1]].to_csv(path, index=False)
    elif form == "parquet":
        packed.to_parquet(path)
    elif form == "jsonl":
        packed.to_json(path, orient="records", lines=True)
    else:
        options["observation"] = ["x", "v", "angle", "spin"]
        path = poles.rename(columns=dict(zip(parts, options["observation"], strict=True)))
        with pytest.raises(ValueError, match="name its column or columns with observation="):
            ratios(path, module)
    assert ratios(path, module, **options) == pytest.approx(ratios(poles, module), rel=1e-5)


def test_a_density_is_zero_outside_its_support():
    log = RiskEvaluator(Draw, [Mean()]).log("random", 2000, seed=0)
    assert set(log["probability"]) == {0.5}
    options = {"behaviour": "probability", "max_ratio": 4, "total_range": (-1, 2), "seed": 0}
    sample = read_log(log, target=distributions.Uniform(0.5, 1.0), **options)
    assert sample.weights == pytest.approx(4.0 * (log["action_0"] >= 0.5))
    found = certify(sample, "mean")["mean"]
    assert contains(found, 1.25) and found.width() < 0.1
    with pytest.raises(ValueError, match="one sure continuous action"):
        read_log(log, target=lambda observation: np.zeros(1), **options)


def test_ppo_gives_the_probabilities_that_it_trains_on(poles):
    model = PPO("MlpPolicy", "CartPole-v1", **SEEDED)
    model.policy.action_net.weight.data *= 300
    actions = torch.tensor(poles["action"].to_numpy())
    own = model.policy.evaluate_actions(observed(poles), actions)[1].exp().detach().numpy()
    assert ratios(poles, model) == pytest.approx(2 * own, rel=1e-5)
    greedy = model.predict(observed(poles).numpy(), deterministic=True)[0] == poles["action"]
    assert ratios(poles, model, deterministic=True) == pytest.approx(2.0 * greedy)


def test_dqn_explores_at_its_rate(poles):
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=10, **SEEDED)
    model.exploration_rate = 0.2
    greedy = model.predict(observed(poles).numpy(), deterministic=True)[0] == poles["action"]
    assert ratios(poles, model) == pytest.approx(np.where(greedy, 1.8, 0.2))


def test_an_agents_normaliser_and_frame_stack_are_applied_to_the_log():
    env = VecNormalize(VecFrameStack(DummyVecEnv([lambda: gym.make("CartPole-v1")]), 3))
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, **SEEDED).learn(64)
    log = RiskEvaluator("CartPole-v1", [Mean()]).log(model, 12, seed=0)
    env.training, expected = False, []
    for _, episode in log.groupby("episode"):
        frames = np.vstack([np.zeros((2, 4), np.float32), observed(episode).numpy()])
        stacks = np.hstack([frames[:-2], frames[1:-1], frames[2:]])
        seen, taken = (
            torch.tensor(env.normalize_obs(stacks)),
            torch.tensor(episode["action"].values),
        )
        expected += model.policy.evaluate_actions(seen, taken)[1].exp().tolist()
    assert log["probability"].tolist() == pytest.approx(expected, rel=1e-5)


def test_a_frame_stack_starts_afresh_with_each_life():
    steps = LoggedSteps(
        observations=np.array([[1.0], [2], [3], [4]]),
        actions=np.zeros(4),
        counts=np.array([4]),
        where=str,
        fresh=np.array([True, False, True, False]),
    )
    stacks = [batch[0].tolist() for _, batch in steps.batches([Stack(2, {})])]
    assert stacks == [[0, 1], [1, 2], [0, 3], [3, 4]]


class Wide(Draw):
    action_space = spaces.Box(-2, 2, (1,))


def gaussian(mean, log_sd):
    model = PPO("MlpPolicy", Draw(), **SEEDED)
    model.policy.action_net.bias.data[:], model.policy.log_std.data[:] = mean, log_sd
    return model


def test_clipped_actions_need_both_policies():
    old, new = gaussian(0.0, 0.3), gaussian(0.6, 0.0)
    log = RiskEvaluator(Draw, [Mean()]).log(old, 4000, seed=0)
    sample = read_log(log, behaviour=old, target=new, total_range=(-1, 2), max_ratio=2, seed=0)
    at_the_top = sample.weights[log["action_0"] == 1]
    assert at_the_top == pytest.approx(stats.norm.sf(1, 0.6) / stats.norm.sf(1, 0, np.exp(0.3)))
    truth = 0.5 + stats.norm(0.6).expect(lambda action: np.clip(action, -1, 1))
    found = certify(sample, "mean")["mean"]
    assert contains(found, truth) and found.width() < 0.1
    with pytest.raises(ValueError, match=r"row \d+ .*clipped to its range"):
        ratios(log, new)
    with pytest.raises(ValueError, match=r"row \d+ .*clipped to its range"):
        ratios(log, "probability", old)


def test_a_squashed_agents_density_is_in_the_envs_units():
    model = SAC("MlpPolicy", Wide(), buffer_size=10, **SEEDED)
    model.actor.mu.bias.data[:], model.actor.log_std.bias.data[:] = 0.5, -1.0
    evaluator = RiskEvaluator(Wide, [Mean()], total_range=(-2, 3))
    log = evaluator.log("random", 4000, seed=0)
    sample = read_log(log, behaviour="probability", target=model, total_range=(-2, 3), max_ratio=5)
    assert sample.weights.mean() == pytest.approx(1, abs=0.07)
    ran = evaluator.evaluate(model, 4000, seed=0, deterministic=False)["mean"].estimate
    assert Mean()(sample.totals, sample.weights) == pytest.approx(ran, abs=0.06)


def test_multi_discrete_actions_multiply_their_probabilities():
    class Pair(Draw):
        action_space = spaces.MultiDiscrete([2, 3])

    model = PPO("MlpPolicy", Pair(), **SEEDED)
    model.policy.action_net.bias.data[:] = torch.tensor([0.2, 0.8, 0.5, 0.3, 0.2]).log()
    log = RiskEvaluator(Pair, [Mean()]).log("random", 50, seed=0)
    expected = np.array([0.2, 0.8])[log["action_0"]] * np.array([0.5, 0.3, 0.2])[log["action_1"]]
    assert ratios(log, model) == pytest.approx(6 * expected, rel=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "policy", "options", "message"),
    [
        (TD3, "MlpPolicy", {"buffer_size": 10}, "one sure continuous action"),
        (PPO, "MlpPolicy", {"use_sde": True}, "gSDE noise"),
        (RecurrentPPO, "MlpLstmPolicy", {}, "has memory"),
    ],
)
def test_an_agent_with_no_probabilities_of_its_own_is_refused(algorithm, policy, options, message):
    log = pd.DataFrame({"cost": [0, 1], "obs": 0.0, "action": [0.1, 0.2], "probability": 0.5})
    with pytest.raises(ValueError, match=message):
        ratios(log, algorithm(policy, Draw(), **options, **SEEDED))


def test_a_written_log_certifies_another_table_as_exact_does():
    signals = {"return": Return([Mean()]), "fell": Event("termination")}
    options = {"gamma": 0.9, "horizon": 6}
    evaluator = RiskEvaluator("FrozenLake-v1", signals=signals, **options)
    target = np.tile([0.3, 0.2, 0.2, 0.3], (16, 1))
    log = evaluator.log("random", 4000, seed=0)
    assert log.equals(evaluator.log("random", 4000, seed=0))
    read = {"fell": Event()}
    samples = read_log(
        log, signals=read, behaviour="probability", target=target, max_ratio=1.2, seed=0, **options
    )
    found = certify(samples)["fell"]
    assert contains(found, evaluator.exact(target)["fell"].estimate)
    assert found.high < evaluator.exact("random")["fell"].low


@pytest.mark.parametrize("n_envs", [1, None])
def test_a_written_log_holds_the_episodes_that_evaluate_runs(n_envs):
    module = Head(lambda logits: distributions.Categorical(logits=logits))
    signals = {"tilt": Cost(lambda *step: abs(step[3][2]))}
    evaluator = RiskEvaluator("CartPole-v1", [Mean()], signals=signals, n_envs=n_envs)
    log = evaluator.log(module, 20, seed=3)
    ran = evaluator.evaluate(module, 20, seed=3, deterministic=False).episode_frame()
    totals = log.groupby("episode")[["reward", "tilt"]].sum()
    assert totals.to_numpy() == pytest.approx(ran[["return", "tilt"]].to_numpy())
    assert log.groupby("episode")["terminated"].sum().tolist() == [1] * 20


def test_an_episode_that_the_evaluator_stops_is_not_written_as_whole():
    log = RiskEvaluator("CartPole-v1", [Mean()], truncation=3).log("random", 5, seed=0)
    assert read_log(log).unfinished == 5


def test_a_plain_function_cannot_write_a_log():
    with pytest.raises(ValueError, match="each action's probability"):
        RiskEvaluator("CartPole-v1").log(lambda observation: 0)


def test_actions_that_are_not_numbered_from_zero_cannot_be_logged():
    shifted = gym.spaces.Discrete(2, start=1)
    env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: action - 1, shifted)
    with pytest.raises(ValueError, match="numbered from 0"):
        RiskEvaluator(env).log("random", 5)


def test_a_numbered_column_never_stands_in_for_the_one_that_is_named():
    states = np.arange(40) % 2
    log = pd.DataFrame({"state": states, "state1": 1 - states, "action": 0, "p": 1.0, "cost": 0.0})
    assert list(ratios(log, [0, 1], "p", observation="state")) == list(1 - states)
    with pytest.raises(ValueError, match="both 'state' and 'state1'"):
        ratios(log, [0, 1], "p")


@pytest.mark.parametrize(
    "build",
    [
        lambda: distributions.Categorical(torch.tensor([0.1, 0.9])),
        lambda: distributions.Bernoulli(torch.tensor(0.9)),
        lambda: PPO("MlpPolicy", "CartPole-v1", **SEEDED),
        lambda: DQN("MlpPolicy", "CartPole-v1", **SEEDED),
    ],
)
def test_actions_that_are_counted_from_one_are_refused(build):
    log = pd.DataFrame({"action": [1, 2] * 20, "p": 0.5, "cost": 0.0})
    log[[f"obs_{part}" for part in range(4)]] = 0.0
    with pytest.raises(ValueError, match=r"row 1 .*no action 2.*count from 0"):
        ratios(log, build(), "p")


def test_a_max_ratio_that_two_tables_disprove_is_refused():
    log = pd.DataFrame({"state": 0, "action": [0, 1] * 20, "cost": 0.0})
    tables = {"target": [[0.7, 0.28, 0.02]], "behaviour": [[0.5, 0.5, 0]]}
    assert set(ratios(log, **tables).round(2)) == {1.4, 0.56}
    with pytest.raises(ValueError, match="inf times as likely to take the action 2"):
        ratios(log, **tables, max_ratio=1.4)


def test_a_clipped_target_has_no_max_ratio_over_uniform_actions():
    log = RiskEvaluator("Pendulum-v1", horizon=3).log("random", 500, seed=0)
    target = PPO("MlpPolicy", "Pendulum-v1", **SEEDED)
    with pytest.raises(ValueError, match=r"clips about \d+ of its draws"):
        ratios(log, target, horizon=3, max_ratio=1.7)


def test_max_ratio_is_refused_for_rows_that_hold_several_steps():
    log = pd.DataFrame({"old": 0.25, "new": [0.25] * 20, "cost": 0.0, "length": 2})
    assert set(ratios(log, "new", "old")) == {1}
    with pytest.raises(ValueError, match="whose ratios multiply"):
        ratios(log, "new", "old", max_ratio=10)
