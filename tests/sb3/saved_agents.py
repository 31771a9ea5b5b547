"""Small models, and ways to save them, alter their files and check what loads."""

import base64
import collections
import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

from evaluators.policies.stages import to_plain
from evaluators.sb3 import load_agent
from evaluators.sb3.saved import archive

VECTOR = spaces.Box(-5, 5, (3,), np.float32)
TORQUE = spaces.Box(-2, 2, (2,), np.float32)
CHOICE = spaces.Discrete(3)


class Noise(gym.Env):
    """Random observations from any space, in episodes of five steps."""

    def __init__(self, observation_space=VECTOR, action_space=TORQUE):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space.seed(0)
        self.seen = []

    def observe(self):
        self.seen.append(self.observation_space.sample())
        return self.seen[-1]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps == 5, False, {}


def vec(*args):
    return DummyVecEnv([lambda: Noise(*args)])


def make(cls=PPO, env=None, policy="MlpPolicy", **kwargs):
    if issubclass(cls, OffPolicyAlgorithm):
        kwargs["buffer_size"] = 20
    elif cls is PPO:
        kwargs.update(n_steps=4, batch_size=4, n_epochs=1)
    kwargs.setdefault("policy_kwargs", {"net_arch": [8]})
    return cls(policy, env or vec(), seed=0, device="cpu", **kwargs)


def save(model, path):
    model.save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def put(path, name, content):
    kept = members(path) | {name: content}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for member, data in kept.items():
            file.writestr(member, data)


def edit(path, **fields):
    """Replace fields of a model zip. Bytes are stored as a pickled field."""
    data = json.loads(members(path)["data"])
    for key, value in fields.items():
        pickled = isinstance(value, bytes)
        data[key] = {":serialized:": base64.b64encode(value).decode()} if pickled else value
    put(path, "data", json.dumps(data))


def put_weights(path, weights, **options):
    buffer = io.BytesIO()
    torch.save(weights, buffer, **options)
    put(path, "policy.pth", buffer.getvalue())


def put_stages(path, *stages, version=1):
    saved = {"format_version": version, "stages": [to_plain(stage) for stage in stages]}
    put(path, archive.STAGES_MEMBER, json.dumps(saved))


def prepare(agent, observations):
    """What the agent's stages make of one episode's observations."""
    transforms = [stage.start(1) for stage in agent.stages]
    for step, observation in enumerate(observations):
        parts = observation if isinstance(observation, dict) else {"": observation}
        batch = {key: np.asarray(value)[None] for key, value in parts.items()}
        for transform in transforms:
            batch = transform(batch, np.array([0]), np.array([step == 0]))
        yield batch.get("", batch)


def assert_same_actions(agent, model):
    assert agent.policy.observation_space == model.observation_space
    assert agent.policy.action_space == model.action_space
    for _ in range(20):
        observation = model.observation_space.sample()
        np.testing.assert_array_equal(
            agent.policy.predict(observation, deterministic=True)[0],
            model.predict(observation, deterministic=True)[0],
        )


def assert_acts_as_deployed(agent, model):
    """Against SB3's own wrappers, frozen, over one episode."""
    env = model.get_env()
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    (inner,) = env.unwrapped.envs
    inner.seen.clear()
    wrapped = [env.reset()] + [env.step(np.zeros((1, 2)))[0] for _ in range(4)]
    for ours, theirs in zip(prepare(agent, inner.seen), wrapped, strict=True):
        np.testing.assert_allclose(
            agent.policy.predict(ours, deterministic=True)[0],
            model.predict(theirs, deterministic=True)[0],
            atol=1e-7,
        )


def refusal(path, match, error=ValueError, **options):
    with pytest.raises(error, match=match) as caught:
        load_agent(path, **options)
    assert "\n" not in str(caught.value)


def zoo_run(folder, model, args=None, **config):
    """Lay a model out as the Zoo does."""
    (folder / "Env-v0").mkdir(parents=True)
    model.save(folder / "Env-v0.zip")
    for name, values in {"config": config, "args": args or {"env_kwargs": None}}.items():
        (folder / f"Env-v0/{name}.yml").write_text(yaml.dump(collections.OrderedDict(values)))
    if normalizer := model.get_vec_normalize_env():
        normalizer.save(folder / "Env-v0/vecnormalize.pkl")
    return folder
