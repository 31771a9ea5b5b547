"""The adapter for Stable-Baselines3: its models as agents, its vector wrappers as stages."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space

from evaluators.rollouts.agent import Agent
from evaluators.rollouts.lanes import Lanes, stacked
from evaluators.rollouts.policies import Act, Policy
from evaluators.rollouts.stages import Normalize, Stack, Stage, Transpose, pipeline
from mcp_gym._types import Array, Bools, Floats, Ints
from mcp_gym.processes import policy_table

_WATCHERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)
_STATES_AT_ONCE = 1024


def normalize_stage(normalizer: Any) -> Normalize | None:
    """A frozen copy of what a ``VecNormalize`` does to observations, if anything."""
    own = getattr(type(normalizer), "normalize_obs", vec_env.VecNormalize.normalize_obs)
    if own is not vec_env.VecNormalize.normalize_obs:
        raise ValueError(
            f"{type(normalizer).__name__} normalises in its own way, which cannot be frozen; "
            "apply it inside the env or the policy"
        )
    if not normalizer.norm_obs:
        return None
    moments = _by_key(normalizer.obs_rms)
    return Normalize(
        {key: np.array(value.mean, dtype=np.float64) for key, value in moments.items()},
        {key: np.array(value.var, dtype=np.float64) for key, value in moments.items()},
        float(normalizer.epsilon),
        float(normalizer.clip_obs),
    )


def peel(env: Any) -> tuple[Any, tuple[Stage, ...]]:
    """Take off the outer wrappers that only prepare observations, and return them as stages.

    The wrappers are never stepped, so their statistics stay as they are and rewards arrive raw.
    """
    stages: list[Stage | None] = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if type(env) is vec_env.VecNormalize:
            stages.append(normalize_stage(env))
        elif type(env) is vec_env.VecFrameStack:
            stacks = _by_key(getattr(env.stacked_obs, "sub_stacked_observations", env.stacked_obs))
            orders = {key: bool(stack.channels_first) for key, stack in stacks.items()}
            stages.append(Stack(env.stacked_obs.n_stack, orders))
        elif type(env) is vec_env.VecTransposeImage:
            images = _by_key(env.venv.observation_space).items()
            stages.append(
                None if env.skip else Transpose([k for k, v in images if is_image_space(v)])
            )
        elif type(env) not in _WATCHERS:
            if vec_env.unwrap_vec_normalize(env) is not None:
                raise ValueError(
                    f"the normaliser cannot be frozen inside or as {type(env).__name__}; make a "
                    "plain VecNormalize the outer wrapper"
                )
            break
        env = env.venv
    return env, tuple(stage for stage in reversed(stages) if stage is not None)


def as_agent(policy: Any, stages: Sequence[Stage]) -> Agent:
    """A model or policy as an agent. ``stages`` are those of the env that it will act in.

    An agent's own stages come first, then the env's, then those of the model's training env.
    """
    if isinstance(policy, Agent):
        kinds = [kind for kind in (Normalize, Stack) if _has(stages, kind)]
        covered = all(_has(policy.stages, kind) for kind in kinds)
        if not covered and policy.stages:
            raise ValueError(
                "the env's vector wrappers differ from those that the agent brings; pass the env "
                "without VecNormalize and VecFrameStack"
            )
        return policy if covered else replace(policy, stages=tuple(stages))
    if not isinstance(policy, BaseAlgorithm):
        return Agent(policy, type(policy).__name__, tuple(stages))
    trained = peel(policy.env)[1] if policy.env is not None else ()
    lacking = any(_has(trained, kind) > _has(stages, kind) for kind in (Normalize, Stack))
    agent = model_agent(policy, trained if lacking else stages)
    revealed = isinstance(policy, OnPolicyAlgorithm) and policy._last_original_obs is not None
    if revealed and not agent.normalized and policy.get_vec_normalize_env() is None:
        raise ValueError(
            "the model was trained with VecNormalize, but no normaliser is given; open it with "
            "evaluators.sb3.load_agent(path, normalizer=...), where False means that only "
            "rewards were normalised"
        )
    return agent


def _has(stages: Sequence[Stage], kind: type) -> bool:
    return any(isinstance(stage, kind) for stage in stages)


def model_agent(model: Any, stages: Sequence[Stage]) -> Agent:
    """A live model as an agent. One with a ``predict`` of its own keeps it."""
    standard = model.predict.__module__.startswith(("stable_baselines3.", "sb3_contrib."))
    return Agent(
        model.policy if standard else model,
        type(model).__name__,
        tuple(stages),
        getattr(model, "gamma", None),
        float(getattr(model, "exploration_rate", 0.0)) if standard else 0.0,
        model.sde_sample_freq,
    )


class AgentPolicy(Policy):
    """An agent, with noise and memory of its own for every episode."""

    def __init__(self, agent: Agent, space_pair: tuple[Any, Any], deterministic: bool) -> None:
        _check_spaces(agent, *space_pair)
        facts = {"kind": "agent", "name": agent.algorithm, "normalized": agent.normalized}
        super().__init__({**facts, **agent.origin})
        self._agent, self._deterministic = agent, deterministic
        self.needs_env = _is_maskable(agent.policy)
        if isinstance(agent.policy, BaseAlgorithm) and not deterministic:
            self.solitary = True  # its predict may toss one coin for a whole batch

    @contextmanager
    def acting(self, lanes: Lanes, rng: np.random.Generator) -> Iterator[Act]:
        with _undisturbed(self._agent.policy):
            yield _Actor(self._agent, lanes.size, self._deterministic, rng, lanes.masks)

    def table(self, n_states: int, n_actions: int, vouched: bool = False) -> Floats | None:
        agent, network = self._agent, self._agent.policy
        if agent.stages or self.needs_env or hasattr(network, "lstm_actor"):
            return None
        if not type(network).__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
            return None
        parts = np.array_split(np.arange(n_states), -(-n_states // _STATES_AT_ONCE))
        with _undisturbed(network):
            if isinstance(network, ActorCriticPolicy) and not self._deterministic:
                laws: list[Any] = (
                    network.get_distribution(network.obs_to_tensor(p)[0]) for p in parts
                )  # type: ignore[assignment]
                chances = np.concatenate([law.distribution.probs.cpu().numpy() for law in laws])
                return policy_table(
                    chances / chances.sum(axis=1, keepdims=True, dtype=float), n_states, n_actions
                )
            greedy = np.concatenate([network.predict(p, deterministic=True)[0] for p in parts])
        random = 0.0 if self._deterministic else agent.exploration_rate
        return policy_table(greedy, n_states, n_actions) * (1 - random) + random / n_actions


class _Actor:
    """One agent acting in several lanes."""

    def __init__(
        self,
        agent: Agent,
        size: int,
        deterministic: bool,
        rng: np.random.Generator,
        masks: Callable[[Ints], Any],
    ) -> None:
        self._agent, self._deterministic, self._rng, self.masks = agent, deterministic, rng, masks
        self._prepare = pipeline(agent.stages, size)
        network = getattr(agent.policy, "policy", agent.policy)
        self._maskable = _is_maskable(agent.policy)
        self._memory = None
        if shape := getattr(network, "lstm_hidden_state_shape", None):
            self._memory = np.zeros((2, shape[0], size, shape[2]), dtype=np.float32)
        self._noisy: Any = None if deterministic else _sde_owner(network)
        if self._noisy is not None:
            self._spread = self._noisy.action_dist.get_std(self._noisy.log_std).detach()
            self._noise = self._spread.new_zeros((size, *self._spread.shape))
            self._ages = np.zeros(size, dtype=np.int64)
        self._greedy = (
            deterministic
            and type(agent.policy) is ActorCriticPolicy
            and not {"predict", "_predict"} & vars(agent.policy).keys()
            and isinstance(network.action_space, spaces.Discrete)
            and isinstance(network.observation_space, spaces.Box)
            and len(network.observation_space.shape) == 1
        )

    def __call__(self, observations: Array, lanes: Ints, first: Bools) -> Any:
        return self.on_batch(self._prepare(observations, lanes, first), lanes, first)

    def on_batch(self, batch: Any, lanes: Ints, first: Bools) -> Any:
        policy = self._agent.policy
        if self._greedy:  # the most likely action, without building its distribution
            inputs = torch.as_tensor(batch, dtype=torch.float32, device=policy.device)
            latent = policy.mlp_extractor.forward_actor(policy.pi_features_extractor(inputs))
            return policy.action_net(latent).cpu().numpy().argmax(axis=1)
        if self._noisy is not None:
            self._draw_noise(lanes, first)
        masks = {"action_masks": self.masks(lanes)} if self._maskable else {}
        memory = None if self._memory is None else tuple(self._memory[:, :, lanes])
        actions, memory = policy.predict(batch, memory, first, self._deterministic, **masks)
        if self._memory is not None:
            self._memory[:, :, lanes] = memory
        if not self._deterministic and self._agent.exploration_rate:
            random = self._rng.random(len(lanes)) < self._agent.exploration_rate
            actions[random] = self._rng.integers(policy.action_space.n, size=int(random.sum()))
        return actions

    def _draw_noise(self, lanes: Ints, first: Bools) -> None:
        """Give each lane its own gSDE matrix, redrawn as often as in training."""
        ages, every = np.where(first, 0, self._ages[lanes]), self._agent.sde_sample_freq
        self._ages[lanes] = ages + 1
        due = lanes[ages % every == 0 if every > 0 else first]
        draws = self._rng.standard_normal((len(due), *self._spread.shape))
        self._noise[due] = torch.as_tensor(draws).to(self._spread) * self._spread
        law = self._noisy.action_dist
        law.exploration_matrices = self._noise[lanes]
        law.exploration_mat = law.exploration_matrices[0]


def predict(
    agent: Agent, observation: Any, actor: Any, starts: Any, deterministic: bool, masks: Any
) -> tuple[Any, Any]:
    """`Agent.predict`. The state that it hands back is the actor."""
    keyed = {key: np.asarray(value) for key, value in _by_key(observation).items()}
    key, example = next(iter(keyed.items()))
    single = example.ndim == len(_by_key(agent.policy.observation_space)[key].shape)
    count = 1 if single else len(example)
    rows = [{k: v if single else v[i] for k, v in keyed.items()} for i in range(count)]
    batch = np.array([row[""] for row in rows]) if key == "" else stacked(spaces.Dict(), rows)
    first = np.full(count, actor is None) | np.asarray(False if starts is None else starts, bool)
    rng = np.random.default_rng(np.random.randint(2**31))
    actor = actor or _Actor(agent, count, deterministic, rng, lambda lanes: None)
    actor.masks = lambda lanes: masks
    with _undisturbed(agent.policy):
        actions = actor(batch, np.arange(count), first)
    return actions[0] if single else actions, actor


@contextmanager
def _undisturbed(policy: Any) -> Iterator[None]:
    """Act in eval mode, then put back each layer's mode and the training noise."""
    network = getattr(policy, "policy", policy)
    modes = [(module, module.training) for module in network.modules()]
    owner = _sde_owner(network)
    noise = dict(vars(owner.action_dist)) if owner else {}
    network.set_training_mode(False)
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode
        if owner:
            vars(owner.action_dist).update(noise)


def _sde_owner(network: Any) -> Any:
    owner = getattr(network, "actor", network)
    noisy = isinstance(getattr(owner, "action_dist", None), StateDependentNoiseDistribution)
    return owner if noisy else None


def _is_maskable(policy: Any) -> bool:
    return "action_masks" in inspect.signature(policy.predict).parameters


def _by_key(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, dict | spaces.Dict) else {"": value}


def _check_spaces(agent: Agent, observations: Any, actions: Any) -> None:
    wanted = agent.policy.action_space
    if _form(wanted) != _form(actions) or (
        isinstance(wanted, spaces.Box)
        and not np.allclose([wanted.low, wanted.high], [actions.low, actions.high])
    ):
        raise ValueError(
            f"the agent acts in {wanted}, but the env takes {actions}; "
            "use the env it was trained on"
        )
    given = {key: _form(space) for key, space in _by_key(observations).items()}
    if agent.stages:
        blank = {
            k: np.zeros((1, *(v.shape or ())), v.dtype) for k, v in _by_key(observations).items()
        }
        for stage in agent.stages:
            blank = stage.start(1)(blank, np.zeros(1, np.intp), np.ones(1, bool))
        given = {key: (value.shape[1:], given[key][1]) for key, value in blank.items()}
    expected = _by_key(agent.policy.observation_space)
    for key, space in expected.items():
        shape, values = (
            given.get(key, (None, None)) if given.keys() == expected.keys() else (None, None)
        )
        # predict moves the channels of an image by itself
        turned = is_image_space(space) and shape == (*space.shape[1:], space.shape[0])
        if values != _form(space)[1] or not (shape == space.shape or turned):
            frames, rest = divmod(int(np.prod(space.shape)), int(np.prod(shape or 1)))
            stack = f"; if it was trained on stacked frames, load it with frame_stack={frames}"
            raise ValueError(
                f"the agent observes {_brief(agent.policy.observation_space)}, but the env gives "
                f"{_brief(observations)}; use the env it was trained on"
                + (stack if shape and frames > 1 and not rest else "")
            )


def _form(space: Any) -> tuple[Any, Any]:
    """A space's shape and, if it is discrete, its number of values."""
    counts = getattr(space, "nvec", getattr(space, "n", None))
    return space.shape, None if counts is None else np.ravel(counts).tolist()


def _brief(space: Any) -> str:
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {_brief(value)}" for key, value in space.items()) + "}"
    return f"a Box of shape {space.shape}" if isinstance(space, spaces.Box) else str(space)
