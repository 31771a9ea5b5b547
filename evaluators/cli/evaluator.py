"""Building the `RiskEvaluator` that a command line describes, and recording how to do so again."""

import copy
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from evaluators.cli import signals
from evaluators.cli.arguments import Arguments, given
from evaluators.cli.literals import assignments, literal
from evaluators.cli.modules import import_env, import_object
from evaluators.collect import provenance
from evaluators.data.signals import SignalSource
from evaluators.evaluator import RiskEvaluator
from evaluators.policies.forms import PolicyLike, is_agent, shared_env_kwargs
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid

if TYPE_CHECKING:
    from distributed import Client

#: The options that `RiskEvaluator` takes as they are, under the same names.
_PASSED_ON = (
    "clip",
    "confidence",
    "side",
    "method",
    "model",
    "truncation",
    "max_steps",
    "tail_resets",
    "n_envs",
    "workers",
)
_Report = TypeVar("_Report", bound=Findings)
_Grid = TypeVar("_Grid", bound=Grid)


def build_evaluator(
    arguments: Arguments, policies: Sequence[PolicyLike], scenario: Arguments | None = None
) -> RiskEvaluator:
    """The evaluator for these policies. ``scenario`` has further arguments for the env."""
    gamma = literal(arguments["gamma"])
    if gamma == "agent":
        gamma = _training_gamma(policies)
    stated = dict(assignments("--env-kwargs", "KEY=VALUE", arguments["env_kwargs"]))
    options = given(arguments, *_PASSED_ON)
    if arguments.get("scheduler"):
        options["workers"] = _dask_client(arguments["scheduler"])
    evaluator = RiskEvaluator(
        import_env(arguments["env_id"]),
        signals.main_measures(arguments),
        gamma=gamma,
        horizon=literal(arguments["horizon"]),
        signals=signals.other_signals(arguments, _source) or None,
        cost=_source(arguments["cost"] or "reward"),
        env_kwargs=shared_env_kwargs(policies, stated | (scenario or {})),
        **signals.main_declarations(arguments),
        **options,
    )
    evaluator.bench.source.reference = arguments["env_id"]
    return evaluator


def with_specs(report: _Report, arguments: Arguments, policy_spec: str | None) -> _Report:
    """The report, with its env and its functions named as typed, so that a replay finds them."""
    settings = copy.deepcopy(report.run["settings"])
    # A source that is a function is recorded as a dict, and any other as its text.
    if isinstance(settings["cost"], dict):
        settings["cost"] = {provenance.OPAQUE: arguments["cost"]}
    for name, text in signals.source_texts(arguments).items():
        signal = settings["signals"][name]
        if isinstance(signal["source"], dict):
            signal["source"] = {provenance.OPAQUE: text}
    policy = report.run["policy"]
    if policy["kind"] == "function":
        policy = policy | {"name": policy_spec}
    env = report.run["env"] | {"id": arguments["env_id"]}
    return replace(report, run={**report.run, "env": env, "settings": settings, "policy": policy})


def each_with_specs(
    grid: _Grid, arguments: Arguments, policy_specs: Mapping[str, str | None]
) -> _Grid:
    """`with_specs` for each report of a comparison or a sweep. ``policy_specs`` is by its name."""
    reports = {
        name: with_specs(report, arguments, policy_specs.get(name))
        for name, report in grid.reports.items()
    }
    return grid.with_reports(reports)


def _training_gamma(policies: Sequence[PolicyLike]) -> float:
    agents: list[Any] = [policy for policy in policies if is_agent(policy)]
    gammas = {agent.gamma for agent in agents}
    if len(gammas) != 1 or None in gammas:
        raise ValueError("--gamma agent needs saved agents that were trained with one discount")
    return float(gammas.pop())


def _source(text: str) -> SignalSource:
    """The source of a cost or an event: a function if the text names one, or else the text."""
    if ":" not in text or text.startswith("info:"):
        return text
    function: SignalSource = import_object("a cost or an event", text)
    return function


def _dask_client(address: str) -> "Client":
    """A client that is closed when the command ends."""
    if importlib.util.find_spec("distributed") is None:
        raise ImportError("--scheduler needs Dask; install mcp-gym with the [dask] extra")
    from distributed import Client

    return click.get_current_context().with_resource(Client(address, set_as_default=False))
