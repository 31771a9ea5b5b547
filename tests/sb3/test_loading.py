"""`load_agent` on files that the tests save and alter, and on published Zoo agents."""

import collections
import io
import pickle
import random
import shutil
import sys
import types

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from evaluators.policies.stages import Normalize, Stack, Transpose
from evaluators.results.files import sha256
from evaluators.sb3 import load_agent
from evaluators.sb3.saved import archive
from tests.sb3.saved_agents import (
    CHOICE,
    TORQUE,
    VECTOR,
    assert_acts_as_deployed,
    assert_same_actions,
    edit,
    make,
    prepare,
    put,
    put_stages,
    put_weights,
    refusal,
    save,
    vec,
    zoo_run,
)
from tests.support import ZOO


class TestNetworks:
    @pytest.mark.parametrize(
        ("cls", "actions", "policy"),
        [
            *((cls, TORQUE, "MlpPolicy") for cls in (A2C, PPO, SAC, TD3, DDPG, TRPO, TQC, CrossQ)),
            *((cls, CHOICE, "MlpPolicy") for cls in (DQN, QRDQN, MaskablePPO, ARS)),
            (RecurrentPPO, TORQUE, "MlpLstmPolicy"),
            (ARS, TORQUE, "LinearPolicy"),
        ],
    )
    def test_every_algorithm_is_named_and_acts_as_saved(self, cls, actions, policy, tmp_path):
        model = make(cls, vec(VECTOR, actions), policy, policy_kwargs={})
        for parameter in model.policy.parameters():  # ARS starts at zero
            parameter.data += 0.1 * torch.randn_like(parameter)
        agent = load_agent(save(model, tmp_path / "model.zip"))
        assert agent.algorithm == cls.__name__
        assert agent.gamma == (None if cls is ARS else 0.99)
        assert agent.stages == ()
        assert not agent.policy.training
        assert_same_actions(agent, model)

    @pytest.mark.parametrize(("cls", "period"), [(PPO, 4), (SAC, 1)])  # SAC's train_freq is 1
    def test_gsde(self, cls, period, tmp_path):
        model = make(cls, use_sde=True, sde_sample_freq=4)
        agent = load_agent(save(model, tmp_path / "model.zip"))
        assert agent.sde_sample_freq == period
        assert_same_actions(pickle.loads(cloudpickle.dumps(agent)), model)

    def test_exploration_rate_and_numpy_scalars(self, tmp_path):
        model = make(DQN, vec(VECTOR, CHOICE), gamma=np.float32(0.5))
        model.exploration_rate = 0.25
        agent = load_agent(save(model, tmp_path / "model.zip"))
        assert (agent.gamma, agent.exploration_rate) == (0.5, 0.25)

    @pytest.mark.parametrize(
        "actions", [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3), spaces.Discrete(2)]
    )
    def test_every_space_and_the_order_of_keys(self, actions, tmp_path):
        grid = spaces.Box(np.zeros((2, 3)).T, np.arange(1.0, 7).reshape(2, 3).T, dtype=np.float64)
        parts = [("z", grid), ("a", actions), ("m", spaces.Box(0, 9, (2,), np.int16))]
        model = make(PPO, vec(spaces.Dict(parts), actions), "MultiInputPolicy")
        agent = load_agent(save(model, tmp_path / "model.zip"))
        assert list(agent.policy.observation_space) == ["z", "a", "m"]
        assert_same_actions(agent, model)

    def test_her(self, tmp_path):
        env = BitFlippingEnv(4, continuous=True)
        model = make(SAC, env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
        assert_same_actions(load_agent(save(model, tmp_path / "model.zip")), model)

    def test_torch_layers_and_any_optimizer_need_no_trust(self, tmp_path):
        class Own(torch.optim.SGD):
            pass

        kwargs = {"activation_fn": torch.nn.ELU, "features_extractor_class": FlattenExtractor}
        model = make(policy_kwargs=kwargs | {"optimizer_class": Own})
        assert_same_actions(load_agent(save(model, tmp_path / "model.zip")), model)

    def test_global_random_state_is_kept(self, plain):
        def draws(between):
            random.seed(1)
            np.random.seed(1)
            torch.manual_seed(1)
            between()
            return random.random(), np.random.random(), torch.rand(1).item()

        assert draws(lambda: load_agent(plain)) == draws(lambda: None)


def old_gym_pickle(value, monkeypatch):
    """Pickle ``value`` with its spaces as gym 0.17 had them, leaving no ``gym`` to import."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, space):
            if not isinstance(space, spaces.Space):
                return NotImplemented
            state = {"shape": space.shape, "dtype": space.dtype}
            state["_np_random"] = np.random.RandomState(0)
            state |= {k: v for k, v in vars(space).items() if k in ("low", "high", "n")}
            if isinstance(space, spaces.Dict):
                state["spaces"] = collections.OrderedDict(space.spaces)
            return classes[type(space).__name__], (), state

    classes = {}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gym", types.ModuleType("gym"))
        for name in ("Box", "Discrete", "Dict"):
            module = types.ModuleType(f"gym.spaces.{name.lower()}")
            classes[name] = vars(module)[name] = type(name, (), {"__module__": module.__name__})
            patch.setitem(sys.modules, module.__name__, module)
        buffer = io.BytesIO()
        Pickler(buffer, protocol=4).dump(value)
    return buffer.getvalue()


class TestOldFiles:
    @pytest.mark.parametrize("trust", [False, True])
    def test_gym_spaces_in_zip_and_normaliser(self, trust, tmp_path, monkeypatch):
        env = VecNormalize(vec(spaces.Dict(b=VECTOR, a=CHOICE), TORQUE), norm_obs_keys=["b"])
        model = make(PPO, env, "MultiInputPolicy").learn(4)
        path = save(model, tmp_path / "model.zip")
        for key in ("observation_space", "action_space"):
            edit(path, **{key: old_gym_pickle(getattr(model, key), monkeypatch)})
        (tmp_path / "vecnormalize.pkl").write_bytes(old_gym_pickle(env, monkeypatch))
        assert_acts_as_deployed(load_agent(path, trust=trust), model)

    def test_old_arguments_and_weight_format(self, tmp_path):
        heads = {"pi": [4], "vf": [5]}
        model = make(policy_kwargs={"net_arch": heads})
        path = save(model, tmp_path / "model.zip")
        old = {"net_arch": [heads], "sde_net_arch": None, "device": torch.device("cuda")}
        edit(path, policy_kwargs=pickle.dumps(old))
        put_weights(path, model.policy.state_dict(), _use_new_zipfile_serialization=False)
        assert_same_actions(load_agent(path), model)

    def test_layers_that_actor_and_critic_shared(self, tmp_path):
        model = make(policy_kwargs={"net_arch": {"pi": [6, 4], "vf": [6, 5]}})
        path = save(model, tmp_path / "model.zip")
        weights = {
            key.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0"): value
            for key, value in model.policy.state_dict().items()
            if not key.startswith("mlp_extractor.value_net.0")
        }
        put_weights(path, weights)
        edit(path, policy_kwargs={"net_arch": [6, {"pi": [4], "vf": [5]}]})
        assert_same_actions(load_agent(path), model)

    def test_a_convolutional_extractor_saved_under_one_name(self, tmp_path):
        model = make(PPO, vec(spaces.Box(0, 255, (36, 36, 1), np.uint8)), "CnnPolicy")
        path = save(model, tmp_path / "model.zip")
        weights = model.policy.state_dict()
        put_weights(path, {k: v for k, v in weights.items() if not k.startswith(("pi_", "vf_"))})
        assert_same_actions(load_agent(path), model)

    def test_a_linear_ars_policy_that_was_a_bare_layer(self, tmp_path):
        model = make(ARS, policy="LinearPolicy", policy_kwargs={}, zero_policy=False)
        path = save(model, tmp_path / "model.zip")
        put_weights(path, {"action_net.weight": model.policy.state_dict()["action_net.0.weight"]})
        assert_same_actions(load_agent(path), model)

    def test_her_before_dict_policies(self, tmp_path):
        path = save(make(SAC, vec(spaces.Box(-5, 5, (6,)))), tmp_path / "model.zip")
        edit(path, model_class=pickle.dumps(SAC))
        goals = spaces.Dict(observation=VECTOR, achieved_goal=VECTOR, desired_goal=VECTOR)
        env = VecNormalize(vec(goals))
        env.obs_rms["desired_goal"].mean += 1
        env.save(tmp_path / "vecnormalize.pkl")
        refusal(path, "ObsDictWrapper")
        (stage,) = load_agent(path, wrapped=True).stages
        assert stage.mean[""].tolist() == [0, 0, 0, 1, 1, 1]


class TestPaths:
    def test_suffix_or_folder(self, plain):
        for path in (plain, str(plain.with_suffix("")), plain.parent):
            assert load_agent(path).origin == {"path": str(plain), "sha256": sha256(plain)}

    def test_missing(self, tmp_path):
        refusal(tmp_path / "absent", "no model at", FileNotFoundError)
        refusal(tmp_path, "no model at", FileNotFoundError)

    def test_several_models(self, plain):
        shutil.copy(plain, plain.with_name(".draft-1.zip"))
        load_agent(plain.parent)
        shutil.copy(plain, plain.with_name("other.zip"))
        refusal(plain.parent, "model.zip, other.zip")

    @pytest.mark.parametrize(
        "options", [{"normalizer": True}, {"trust": "no"}, {"wrapped": 1}, {"frame_stack": 1.5}]
    )
    def test_bad_options(self, plain, options):
        refusal(plain, next(iter(options)), TypeError, **options)


def warmed_up(env):
    env.obs_rms.update(np.random.default_rng(0).random((100, *env.observation_space.shape)))
    return env


class TestNormalizers:
    @pytest.mark.parametrize(
        "name",
        [
            "vecnormalize.pkl",
            "vec_normalize.pkl",
            "VecNormalize_stats.pkl",
            "best_model_vecnormalize.pkl",
            "vec_normalize_best_model.pkl",
            "best_vecnorm.pkl",
        ],
    )
    def test_found_beside_the_zip(self, name, normalized, normalized_model, statistics):
        file = statistics(name)
        agent = load_agent(normalized)
        assert agent.origin["normalizer"] == {"path": str(file), "sha256": sha256(file)}
        assert_acts_as_deployed(agent, normalized_model)

    @pytest.mark.parametrize("cls", [PPO, SAC])
    def test_a_checkpoint_never_takes_anothers(self, cls, tmp_path):
        callback = CheckpointCallback(4, str(tmp_path), save_vecnormalize=True)
        make(cls, VecNormalize(vec())).learn(8, callback)
        own = tmp_path / "rl_model_vecnormalize_4_steps.pkl"
        assert load_agent(tmp_path / "rl_model_4_steps").origin["normalizer"]["path"] == str(own)
        own.rename(tmp_path / "vecnormalize.pkl")
        refusal(tmp_path / "rl_model_4_steps", "no normaliser of its own")

    def test_ambiguity(self, normalized, statistics):
        statistics("vecnormalize.pkl")
        second = statistics("vec_normalize.pkl")
        refusal(normalized, "several possible normalisers")
        second.unlink()
        shutil.copy(normalized, normalized.with_name("final.zip"))
        refusal(normalized, "may be another model's")
        statistics("final_vecnormalize.pkl")
        assert load_agent(normalized).origin["normalizer"]["path"].endswith("vecnormalize.pkl")

    def test_missing_unless_given_or_waived(self, normalized, normalized_model, statistics):
        refusal(normalized, "trained with VecNormalize.*normalizer=False")
        file = statistics("elsewhere.pkl")
        refusal(normalized, "elsewhere.pkl may be another model's.*normalizer=False")
        refusal(normalized, "not a file", FileNotFoundError, normalizer=file.with_name("absent"))
        for given in (file, str(file), normalized_model.get_vec_normalize_env()):
            assert_acts_as_deployed(load_agent(normalized, normalizer=given), normalized_model)
        waived = load_agent(normalized, normalizer=False)
        assert not waived.normalized and waived.origin["normalizer"] is False

    def test_a_given_object_is_copied_and_unchanged(self, normalized):
        env = warmed_up(VecNormalize(vec()))
        mean = env.obs_rms.mean.copy()
        (stage,) = load_agent(normalized, normalizer=env).stages
        assert env.training and env.norm_reward
        env.obs_rms.mean += 1
        assert np.array_equal(stage.mean[""], mean)

    def test_rewards_only(self, normalized):
        VecNormalize(vec(), norm_obs=False).save(normalized.with_name("vecnormalize.pkl"))
        assert not load_agent(normalized).normalized

    def test_a_stray_file_is_not_applied_to_a_model_trained_without(self, plain, statistics):
        statistics("vecnormalize.pkl")
        assert not load_agent(plain).normalized

    def test_off_policy_goes_by_the_files(self, tmp_path, statistics):
        path = save(make(SAC).learn(2), tmp_path / "sac.zip")
        assert not load_agent(path).normalized
        file = statistics("pendulum_vecnormalize.pkl")
        refusal(path, "pendulum_vecnormalize.pkl may be")
        file.rename(tmp_path / "vecnormalize.pkl")
        assert load_agent(path).normalized

    def test_of_another_env(self, normalized):
        other = warmed_up(VecNormalize(vec(spaces.Box(0, 1, (2,)))))
        refusal(normalized, r"shape \(2,\).*takes \(3,\)", normalizer=other)

    def test_statistics_that_are_not_numbers(self, normalized):
        env = VecNormalize(vec())
        env.obs_rms.var[1] = np.nan
        env.save(normalized.with_name("vecnormalize.pkl"))
        refusal(normalized, "finite")


class TestFrameStacks:
    @pytest.mark.parametrize("shape", [(36, 40, 3), (3, 36, 40), (36, 36, 1)])
    def test_images_with_channels_first_or_last(self, shape, tmp_path):
        env = VecFrameStack(vec(spaces.Box(0, 255, shape, np.uint8)), 2)
        model = make(PPO, env, "CnnPolicy")
        agent = load_agent(save(model, tmp_path / "model.zip"), frame_stack=2)
        assert agent.origin["frame_stack"] == 2
        assert_acts_as_deployed(agent, model)

    def test_statistics_of_whole_stacks_come_after_the_stack(self, tmp_path):
        env = VecNormalize(VecFrameStack(vec(), 2))
        model = make(env=env).learn(8)
        agent = load_agent(save(model, tmp_path / "model.zip"), normalizer=env, frame_stack=2)
        assert_acts_as_deployed(agent, model)

    def test_a_forgotten_or_wrong_stack_is_named(self, tmp_path):
        env = warmed_up(VecNormalize(vec()))
        path = save(make(env=VecFrameStack(env, 4)), tmp_path / "model.zip")
        refusal(path, "frame_stack=4", normalizer=env)
        refusal(path, "frame_stack is 5", frame_stack=5)


class TestSavedStages:
    NORMALIZE = Normalize({"": np.ones(3)}, {"": np.ones(3)}, 1e-8, 10.0)

    def test_they_outrank_files_beside_the_zip(self, normalized, statistics):
        statistics("best_model_vecnormalize.pkl")
        put_stages(normalized, self.NORMALIZE)
        assert load_agent(normalized).stages[0].mean[""].tolist() == [1, 1, 1]
        put_stages(normalized)
        assert load_agent(normalized).stages == ()

    def test_an_option_replaces_only_its_own_kind(self, tmp_path):
        path = save(make(env=VecFrameStack(vec(), 2)), tmp_path / "model.zip")
        stack, transpose = Stack(2, {"": False}), Transpose(())
        put_stages(path, self.NORMALIZE, stack, transpose)
        assert load_agent(path, normalizer=False).stages == (stack, transpose)
        assert load_agent(path, frame_stack=2).normalized

    def test_newer_or_damaged(self, plain):
        put_stages(plain, version=2)
        refusal(plain, "upgrade mcp-gym")
        put(plain, archive.STAGES_MEMBER, '{"format_version": 1, "stages": [{}]}')
        refusal(plain, "damaged")


class TestZoo:
    @pytest.mark.parametrize(
        "normalize", [True, "dict(norm_obs=True, norm_reward=False)", {"norm_reward": False}]
    )
    def test_normalise_then_stack(self, normalize, tmp_path):
        model = make(env=VecFrameStack(VecNormalize(vec()), 3)).learn(8)
        run = zoo_run(tmp_path, model, normalize=normalize, frame_stack=3)
        best = save(model, run / "best_model.zip")
        assert load_agent(run).origin["path"] == str(run / "Env-v0.zip")
        for path in (run, run / "Env-v0", best):
            assert_acts_as_deployed(load_agent(path), model)

    def test_the_flat_layout_of_model_hubs(self, normalized, statistics):
        statistics("vec_normalize.pkl")
        normalized.with_name("args.yml").write_text("env_kwargs: {g: 1}")
        normalized.with_name("config.yml").write_text("normalize: true")
        agent = load_agent(normalized.parent)
        assert agent.normalized and agent.env_kwargs == {"g": 1}

    def test_the_config_reveals_a_missing_off_policy_normaliser(self, tmp_path):
        refusal(zoo_run(tmp_path, make(SAC), normalize=True), "vecnormalize.pkl is missing")

    @pytest.mark.parametrize(
        "normalize", ["dict(norm_obs=False)", "{'norm_obs': False}", {"norm_obs": False}]
    )
    def test_rewards_only_need_no_file(self, normalize, normalized_model, tmp_path):
        run = zoo_run(tmp_path, normalized_model, normalize=normalize)
        (run / "Env-v0/vecnormalize.pkl").unlink()
        assert not load_agent(run).normalized

    def test_env_kwargs_of_the_command_line_win(self, plain_model, tmp_path):
        config = {"env_kwargs": {"g": 9.0, "size": (2, 3)}, "policy_kwargs": {"fn": torch.nn.ReLU}}
        run = zoo_run(tmp_path / "a", plain_model, **config)
        assert load_agent(run).env_kwargs == {"g": 9.0, "size": (2, 3)}
        run = zoo_run(tmp_path / "b", plain_model, {"env_kwargs": {"g": 1}}, **config)
        assert load_agent(run).env_kwargs == {"g": 1}

    @pytest.mark.parametrize(
        "config",
        [
            {"env_wrapper": "wrappers.AtariWrapper"},
            {"env_wrapper": [{"wrappers.AtariWrapper": {"frame_skip": 2}}]},
            {"vec_env_wrapper": ["wrappers.AtariWrapper"]},
        ],
    )
    def test_wrappers_are_never_skipped(self, config, plain_model, tmp_path):
        run = zoo_run(tmp_path, plain_model, **config)
        refusal(run, "AtariWrapper.*wrapped=True")
        refusal(run, "AtariWrapper", trust=True)
        assert load_agent(run, wrapped=True).origin["wrapped"] == ["wrappers.AtariWrapper"]

    @pytest.mark.skipif(not ZOO.is_dir(), reason="the published agents are not beside the checkout")
    @pytest.mark.parametrize(
        ("algorithm", "env_id", "mean", "deviation"),
        [  # the returns in the Zoo's benchmark
            ("a2c", "Pendulum-v1", -163.0, 103),
            ("ppo", "Pendulum-v1", -172.2, 104),
            ("ppo", "MountainCar-v0", -110.4, 19),
            ("trpo", "Acrobot-v1", -83.1, 19),
            ("ppo", "CartPole-v1", 500, 0),
            ("dqn", "CartPole-v1", 500, 0),
        ],
    )
    def test_published_agents(self, algorithm, env_id, mean, deviation):
        agent = load_agent(ZOO / algorithm / f"{env_id}_1")
        assert agent.algorithm == algorithm.upper()
        env = gym.make(env_id)
        observations, total = [env.reset(seed=0)[0]], 0.0
        for batch in prepare(agent, observations):
            action = agent.policy.predict(batch, deterministic=True)[0][0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            if not (terminated or truncated):
                observations.append(observation)
        assert abs(total - mean) <= 3 * deviation
