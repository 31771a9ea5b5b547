"""Tabular models: when one may stand in for an env."""

from evaluators.simulators import known
from evaluators.simulators.simulator import Simulator
from mcp_gym.aliases import Env
from mcp_gym.envs.base import ProcessEnv
from mcp_gym.processes import DecisionProcess, Process


class NoModel(Exception):
    """No model is known to be the whole truth about the env. The message says why."""


def model_of(simulator: Simulator, *, vouched: bool) -> Process:
    """The process behind every copy, with the negated reward as its cost. Raises `NoModel`.

    ``vouched`` says that the user has declared the env's table to be the whole truth.
    """
    if simulator.draws_when_built:
        raise NoModel("it draws at random when it is built; build one and pass that")
    if not simulator.originals:
        raise NoModel("its copies cannot be inspected; pass an id or a single env")
    first, *others = (_model_of_env(env, vouched) for env in simulator.originals)
    if not (simulator.ends_alike and all(map(first.same_as, others))):
        raise NoModel("its copies differ; pass a single env")
    return first


def _model_of_env(env: Env, vouched: bool) -> Process:
    changing = known.changing_wrappers(env)
    if changing:
        raise NoModel(f"the wrapper {changing[0]} may change what its table describes")
    core = env.unwrapped
    is_trusted = vouched or known.is_known(core)
    if isinstance(core, ProcessEnv) and is_trusted:
        return core.process
    if not hasattr(core, "P"):
        raise NoModel("it has no table of transitions named P")
    if getattr(core, "fickle_passenger", False):
        raise NoModel("with fickle_passenger=True, Taxi has dynamics that P does not show")
    if not is_trusted:
        raise NoModel("its table P is not known to be the whole truth; if it is, pass model=True")
    return DecisionProcess.from_env(env)
