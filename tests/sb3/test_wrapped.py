"""Agents and envs under the wrappers that SB3 and the RL Zoo use, and the noise of each episode."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from sb3_contrib import TQC, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from evaluators import Mean, Report, RiskEvaluator, episode_seeds
from evaluators.cli import main
from evaluators.sb3 import RiskCallback, load_agent
from tests.collect.traits import (
    FORMS,
    IN_OTHER_PROCESSES,
    Walk,
    evaluate,
    in_form,
    plain_totals,
    says,
    steer,
)
from tests.support import Draw, Scripted

gym.register_envs(ale_py)
pytestmark = pytest.mark.filterwarnings("ignore:RiskCallback")
ON = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0}
GAME, FRAMES = "SpaceInvadersNoFrameskip-v4", {"max_num_frames_per_episode": 1400}


def zoo_run(folder, model, env_id, **config):
    (folder / env_id).mkdir(parents=True)
    (folder / env_id / "config.yml").write_text(yaml.safe_dump(config))
    model.save(folder / f"{env_id}.zip")
    return folder


def sb3_scores(model, make_env, episodes):
    """What ``evaluate_policy`` reports for the evaluator's own episodes."""
    scores = []
    for episode in range(episodes):
        env = make_env()
        env.seed(episode_seeds(0, episode).env)
        scores.append(evaluate_policy(model, env, 1)[0])
    return scores


class Lives(gym.Wrapper):
    """Ends an episode every two steps, clips rewards, and goes on when it is reset."""

    over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.seen, {})

    def step(self, action):
        self.seen, reward, self.over, truncated, info = self.env.step(action)
        return self.seen, np.sign(reward), self.over or self.seen[1] % 2 == 0, truncated, info


@pytest.mark.parametrize("form", FORMS)
def test_lives_of_any_wrapper_are_joined_into_the_monitors_game(form, request):
    if form in IN_OTHER_PROCESSES:  # the same wrapper is aged in full in the other forms
        request.getfixturevalue("brief_ageing")
    # Episodes that are cut short leave a game unfinished, and the next must not go on with it.
    report = evaluate(in_form(form, lambda: Lives(Monitor(Walk()))), steer, horizon=5, gamma=1)
    expected = plain_totals(form, lambda: gym.wrappers.TimeLimit(Walk(), 5), lambda rng: steer, 60)
    assert list(report.sample.totals) == expected and "whole games and raw scores" in says(report)


def test_a_wrapper_that_really_ends_an_episode_is_obeyed():
    class Stopping(gym.Wrapper):
        def step(self, action):
            observation, reward, _, *rest = self.env.step(action)
            return observation, reward, observation == 2, *rest

    assert set(evaluate(lambda: Stopping(Monitor(Scripted([1, 2, 4]))), None).sample.totals) == {3}


def test_lives_with_no_monitor_are_refused():
    with pytest.raises(ValueError, match="put SB3's Monitor inside"):
        RiskEvaluator(AtariWrapper(gym.make(GAME)))


def atari(copies=1, **options):
    return VecFrameStack(make_atari_env(GAME, copies, seed=0, env_kwargs=FRAMES, **options), 4)


@pytest.fixture(scope="module")
def invader():
    model = PPO(
        "CnnPolicy",
        atari(),
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 16}},
        **ON,
    )
    model.learn(64)
    model.policy.action_net.bias.data[[0, 2, 3]] -= 10  # so that it always fires
    model.policy.action_net.weight.data *= 100
    return model, sb3_scores(model, atari, 3)


@pytest.mark.usefixtures("brief_ageing")
def test_an_atari_agent_is_audited_on_whole_games_in_one_command(invader, tmp_path):
    model, scores = invader
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    run = zoo_run(tmp_path, model, GAME, env_wrapper=[wrapper], frame_stack=4, env_kwargs=FRAMES)
    record = str(tmp_path / "r.json")
    options = ["--policy", str(run), "--episodes", "3", "--seed", "0", "--json", record]
    assert main(["audit", GAME, *options, "--n-envs", "3"]) == 0
    assert list(-Report.from_json(record).sample.totals) == scores and max(scores) > 30
    assert main(["replay", record, "--worst", "1", "--no-animation"]) == 0


@pytest.mark.usefixtures("brief_ageing")
def test_make_atari_env_gives_the_scores_that_sb3_reports(invader):
    model, scores = invader
    env = atari(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    assert list(-evaluate(env, model, 3).sample.totals) == scores


TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
OLD_TIME_FEATURE = {"utils.wrappers.TimeFeatureWrapper": {"test_mode": True}}


@pytest.mark.parametrize(
    ("wrapper", "form"),
    [
        (TIME_FEATURE, "id"),
        (TIME_FEATURE, "env"),
        (TIME_FEATURE, "subproc"),
        (TIME_FEATURE, "wrapped already"),
        (OLD_TIME_FEATURE, "id"),
        (OLD_TIME_FEATURE, "subproc"),
    ],
)
@pytest.mark.usefixtures("brief_ageing")
def test_the_time_feature_is_restored(wrapper, form, tmp_path):
    arguments = {} if isinstance(wrapper, str) else {"test_mode": True}
    options = {"env_kwargs": {"max_episode_steps": 12}}

    def training_env():
        return make_vec_env(
            "Pendulum-v1", wrapper_class=TimeFeatureWrapper, wrapper_kwargs=arguments, **options
        )

    model = PPO("MlpPolicy", training_env(), **ON)
    model.policy.action_net.weight.data *= 100
    agent = load_agent(zoo_run(tmp_path, model, "Pendulum-v1", env_wrapper=[wrapper]))
    env = {
        "id": lambda: "Pendulum-v1",
        "env": lambda: gym.make("Pendulum-v1", max_episode_steps=12),
        "subproc": lambda: in_form(
            "subproc", lambda: gym.make("Pendulum-v1", max_episode_steps=12)
        ),
        "wrapped already": training_env,
    }[form]()
    report = evaluate(env, agent, 5, **(options if form == "id" else {}))
    assert -report.sample.totals == pytest.approx(sb3_scores(model, training_env, 5), rel=1e-5)
    assert form != "env" or env.observation_space.shape == (3,)


def test_a_standard_wrapper_with_code_in_its_arguments_is_not_restored(tmp_path):
    wrapper = {TIME_FEATURE: {"max_steps": "exit()"}}
    run = zoo_run(tmp_path, PPO("MlpPolicy", "Pendulum-v1"), "Pendulum-v1", env_wrapper=[wrapper])
    with pytest.raises(ValueError, match="cannot be restored"):
        load_agent(run)


def test_a_blank_normaliser_never_replaces_a_models_own():
    model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), **ON).learn(64)
    blank = VecNormalize(make_vec_env("CartPole-v1", 2), training=False)
    for policy in (model, model.policy, lambda observation: 0):
        with pytest.raises(ValueError, match="VecNormalize has seen no data"):
            RiskEvaluator(blank).evaluate(policy)
    # As with EvalCallback, the callback brings the training env's statistics.
    callbacks = [
        RiskCallback(env, eval_freq=32, n_eval_episodes=20) for env in (blank, "CartPole-v1")
    ]
    model.learn(32, callback=callbacks)
    assert np.array_equal(*(callback.reports[0].sample.totals for callback in callbacks))


def test_a_model_that_is_loaded_without_its_statistics_is_refused(tmp_path):
    def new_env():
        return VecNormalize(make_vec_env("CartPole-v1"))

    model = PPO("MlpPolicy", new_env(), **ON)
    assert evaluate("CartPole-v1", model, 2).run["policy"]["normalized"]  # it has none to lose yet
    model.learn(32).save(tmp_path / "model")
    with pytest.raises(ValueError, match="trained, but its VecNormalize has seen no data"):
        evaluate("CartPole-v1", PPO.load(tmp_path / "model", env=new_env()))


def called_back(env):
    model = PPO("MlpPolicy", Walk(), **ON)
    callback = RiskCallback(env, eval_freq=32, n_eval_episodes=30)
    model.learn(31, callback=callback)
    return callback.reports[0]


@pytest.mark.parametrize(
    ("habits", "form"),
    [
        ({"built": "numpy"}, "factory"),
        ({"state": "class"}, "dummy"),
        ({"habit": "keeps"}, "subproc"),
        ({"habit": "python"}, "env"),
    ],
)
def test_the_callback_gives_the_plain_run(habits, form):
    def make():
        return Lives(Monitor(Walk(**habits)))

    report = called_back(in_form(form, make))
    untrained = PPO("MlpPolicy", Walk(), **ON)  # it is evaluated before its first update

    def policy(observation):
        return untrained.predict(observation, deterministic=True)[0]

    expected = plain_totals(form, lambda: Walk(**habits), lambda rng: policy, 30, report.seed)
    assert report.sample.totals == pytest.approx(expected, rel=1e-5)


def test_the_callback_refuses_what_an_audit_does():
    with pytest.raises(ValueError, match="draw the scenario"):
        called_back(DummyVecEnv([lambda: Walk(carries="windows")]))


class Choosing(Draw):
    def __init__(self, space):
        self.action_space = space

    def action_masks(self):
        return np.array([True, False, True, True, True][: int(np.sum(self.nvec))])

    @property
    def nvec(self):
        return getattr(self.action_space, "nvec", getattr(self.action_space, "n", 0))

    def step(self, action):
        return (
            np.zeros(1, np.float32),
            -float(np.ravel(action) @ 3.0 ** np.arange(np.size(action))),
            True,
            False,
            {},
        )


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        (PPO, spaces.Discrete(3)),
        (PPO, spaces.MultiDiscrete([3, 2])),
        (PPO, spaces.MultiBinary(2)),
        (PPO, spaces.Box(-2, 3, (2,))),
        (SAC, spaces.Box(-2, 3, (2,))),
        (TQC, spaces.Box(-2, 3, (1,))),
        (MaskablePPO, spaces.Discrete(3)),
        (MaskablePPO, spaces.MultiDiscrete([3, 2])),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@pytest.mark.usefixtures("brief_ageing")
def test_sampled_actions_are_distributed_as_predicts_and_have_their_own_seeds(algorithm, space):
    env = Choosing(space)
    model = algorithm("MlpPolicy", env, seed=0)
    for parameter in model.policy.parameters():
        parameter.data += 0.15 * torch.randn(parameter.shape)
    masks = (
        {"action_masks": np.tile(env.action_masks(), (4000, 1))} if algorithm is MaskablePPO else {}
    )
    theirs = [-env.step(action)[1] for action in model.predict(np.zeros((4000, 1)), **masks)[0]]
    together, alone = (
        RiskEvaluator(lambda: Choosing(space), Mean(), n_envs=n_envs).evaluate(
            model, episodes, seed=0, deterministic=False
        )
        for n_envs, episodes in ((None, 4000), (1, 40))
    )
    rounded = (np.round(totals, 4) for totals in (together.sample.totals, theirs))
    assert together.collection.batched and stats.ks_2samp(*rounded, method="asymp").pvalue > 1e-3
    assert alone.sample.totals == pytest.approx(together.sample.totals[:40], abs=1e-4)


@pytest.mark.usefixtures("brief_ageing")
def test_dqn_explores_at_its_rate():
    env = Choosing(spaces.Discrete(3))
    model = DQN("MlpPolicy", env, buffer_size=10, seed=0)
    model.q_net.q_net[-1].bias.data[2] = 10
    model.exploration_rate = 0.6
    report = RiskEvaluator(env, Mean()).evaluate(model, 600, seed=0, deterministic=False)
    counts = np.bincount(report.sample.totals.astype(int))
    assert stats.chisquare(counts, [120, 120, 360]).pvalue > 1e-3


@pytest.mark.usefixtures("brief_ageing")
def test_a_recurrent_network_keeps_each_episodes_memory():
    model = RecurrentPPO("MlpLstmPolicy", Walk(), policy_kwargs={"lstm_hidden_size": 8}, seed=0)
    model.policy.action_net.weight.data *= 100

    def start_episode(rng):
        state = None

        def act(observation):
            nonlocal state
            action, state = model.predict(observation, state, deterministic=True)
            return action

        return act

    report = evaluate(Walk, model, 10, n_envs=3)
    assert report.collection.batched
    expected = plain_totals("factory", Walk, start_episode, 10)
    assert report.sample.totals == pytest.approx(expected, rel=1e-5)


def test_an_env_whose_actions_have_other_limits_is_refused():
    model = PPO("MlpPolicy", Choosing(spaces.Box(-1, 1, (1,))))
    with pytest.raises(ValueError, match=r"acts in Box\(-1.0, 1.0.*takes Box\(-1.0, 2.0"):
        evaluate(Choosing(spaces.Box(-1, 2, (1,))), model)


def test_a_network_that_mixes_its_rows_runs_one_episode_at_a_time():
    class Centring(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 2)

        def forward(self, observations):
            return observations + 50 * (observations - observations.mean(0))

    model = PPO("MlpPolicy", Walk(), policy_kwargs={"features_extractor_class": Centring}, seed=0)
    expected = plain_totals(
        "factory", Walk, lambda rng: lambda o: model.predict(o, deterministic=True)[0], 60
    )
    assert evaluate(Walk, model).sample.totals == pytest.approx(expected, rel=1e-6)


def test_a_batched_network_replays_in_a_chaotic_env():
    class Chaos(Walk):
        def step(self, action):
            self.state["x"] = (1000 * (self.state["x"] + float(action[0]))) % 1
            return super().step(action)

    model, evaluator = PPO("MlpPolicy", Walk(), seed=0), RiskEvaluator(Chaos)
    report = evaluator.evaluate(model, 60, seed=0)
    traces = evaluator.replay(report, model, episodes=range(60))
    assert report.collection.batched and all(trace.matches for trace in traces)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_a_custom_network_that_samples_has_no_exact_law(algorithm):
    class Features(FlattenExtractor):
        """A class of the user's, so that the network's probabilities are not simply read off."""

    env = gym.make("mcp_gym:MCP-Commute-v0")
    model = algorithm("MlpPolicy", env, policy_kwargs={"features_extractor_class": Features})
    # Either takes the action 0 too rarely for a few calls to show it.
    model.exploration_rate = 1e-6 if algorithm is DQN else 0
    last_layer = model.q_net.q_net[-1] if algorithm is DQN else model.policy.action_net
    last_layer.bias.data[1] = 14

    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=0.9)
    assert evaluator.exact(model)["mean"] == evaluator.exact([1] * 7)["mean"]
    with pytest.raises(ValueError, match="depends on the state alone"):
        evaluator.exact(model, deterministic=False)
