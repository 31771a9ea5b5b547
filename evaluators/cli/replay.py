"""The ``replay`` command: from a record back to its env and its policy, and its episodes again."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluators.cli.arguments import Arguments, given
from evaluators.cli.modules import import_env, import_object
from evaluators.cli.output import notify, show
from evaluators.cli.policies import load_policy
from evaluators.collect import provenance
from evaluators.evaluator import RiskEvaluator
from evaluators.policies.forms import PolicyLike, is_agent, is_onnx_model
from evaluators.render import text, wording
from evaluators.results import record
from evaluators.studies.compare import Comparison
from evaluators.studies.replay import collection_of
from evaluators.studies.report import Report
from evaluators.studies.runs import RunsComparison
from evaluators.studies.sweep import Sweep
from evaluators.studies.trace import Trace
from mcp_gym import checks as check

_UNSAFE_IN_FILE_NAME = re.compile(r"[^\w.=-]+")
_MOST_NAMES_LISTED = 8


def run(arguments: Arguments) -> int:
    """Returns 1 if any total differs from the record, and otherwise 0."""
    path: Path = arguments["record"]
    reports, episodes = _chosen(path, arguments)
    if arguments["policy"] and len(reports) > 1:
        raise ValueError(f"--policy stands for one of {', '.join(reports)}; say which with --of")
    for report in reports.values():
        if "env" not in report.run:
            raise ValueError(f"{path} certifies logged episodes, which cannot be run again")
        collection_of(report)  # refuses one that cannot be replayed, before any code is loaded
    status = 0
    for name, report in reports.items():
        stem = path.stem
        if name:
            show(f"{text.inert(name)}:\n")
            stem += "-" + _UNSAFE_IN_FILE_NAME.sub("_", name)
        for trace in _traces(report, episodes, arguments):
            show(f"{trace}\n")
            if trace.frames:
                _save_animation(trace, path.with_name(f"{stem}-episode-{trace.episode}.gif"))
            if not trace.matches:
                status = 1
    return status


def _chosen(path: Path, arguments: Arguments) -> tuple[dict[str, Report], list[int] | None]:
    """The reports to replay, by name, and the episodes, or None for each report's worst."""
    result = _load(path)
    name = arguments["of"]
    episodes = list(arguments["episodes"]) or None
    if isinstance(result, Report):
        if name is not None:
            raise ValueError(f"--of is for a comparison or a sweep, but {path} has one report")
        return {"": result}, episodes

    reports = dict(result.reports)
    if name is not None:
        name = _report_name(name, reports)
        reports = {name: reports[name]}
    if isinstance(result, Comparison) and result.paired and len(result.reports) == 2:
        return reports, episodes or _differing_episodes(result, arguments)
    if name is None:
        names = wording.some(list(reports), most=_MOST_NAMES_LISTED)
        raise ValueError(f"say which to replay with --of: {names}")
    return reports, episodes


def _load(path: Path) -> Report | Comparison | RunsComparison | Sweep:
    kind = record.read(path).get("kind")
    if kind == "comparison":
        return Comparison.from_json(path)
    if kind == "runs":
        return RunsComparison.from_json(path)
    if kind == "sweep":
        return Sweep.from_json(path)
    return Report.from_json(path)


def _report_name(typed: str, reports: Mapping[str, Report]) -> str:
    """The report that ``--of`` names. The spaces in a scenario's name may be left out."""
    by_unspaced = {name.replace(" ", ""): name for name in reports}
    return check.choice("--of", by_unspaced.get(typed.replace(" ", ""), typed), reports)


def _differing_episodes(comparison: Comparison, arguments: Arguments) -> list[int]:
    table = comparison.differing_episodes(count=arguments["worst"], signal=arguments["signal"])
    if table.empty:
        raise ValueError("no episode differs that way; name one with --episode")
    return table.index.tolist()


def _traces(report: Report, episodes: list[int] | None, arguments: Arguments) -> list[Trace]:
    evaluator = _recorded_evaluator(report, arguments["trust"])
    policy = _recorded_policy(report.run["policy"], arguments)
    which = given(arguments, "worst", "signal")
    frames = arguments["animation"]
    return evaluator.replay(report, policy, episodes=episodes, frames=frames, **which)


def _save_animation(trace: Trace, path: Path) -> None:
    try:
        trace.save_animation(path)
    except OSError as error:  # it was not asked for, so it must not cost the verdict
        notify(f"no animation: {error}")
    else:
        show(f"Saved {path}\n")


def _require_trust(spec: str, trust: bool) -> None:
    """A record may come from anyone, so the code that it names runs only if the user says so."""
    if not trust:
        raise ValueError(f"the record names the code {spec!r}; pass --trust to import and run it")


def _recorded_evaluator(report: Report, trust: bool) -> RiskEvaluator:
    env = report.run["env"]
    if env["id"] is None:
        raise ValueError("the record's env was built in Python; use RiskEvaluator.replay there")
    settings = dict(report.run["settings"])
    if "cost" in settings:
        settings["cost"] = _recorded_source(settings["cost"], trust)
    if "signals" in settings:
        signals = {}
        for name, data in settings["signals"].items():
            with_source = data | {"source": _recorded_source(data["source"], trust)}
            signals[name] = provenance.signal_from(provenance.restored(with_source))
        settings["signals"] = signals
    names_a_module = ":" in env["id"].removeprefix("mcp_gym:")
    if names_a_module:
        _require_trust(env["id"], trust)
    env_kwargs = provenance.restored(env["kwargs"])
    options = provenance.restored(settings)
    return RiskEvaluator(import_env(env["id"]), env_kwargs=env_kwargs, **options)


def _recorded_source(source: str | dict[str, str] | None, trust: bool) -> object:
    """The source of a cost or an event. A function is recorded as a dict that holds its name."""
    if not isinstance(source, dict):
        return source
    spec = source[provenance.OPAQUE]
    _require_trust(spec, trust)
    return import_object("a cost or an event", spec)


def _recorded_policy(facts: Mapping[str, Any], arguments: Arguments) -> PolicyLike:
    """The policy that ``--policy`` names, or else the one that the record describes."""
    policy: PolicyLike
    if arguments["policy"] is not None:
        policy = _load_as_recorded(arguments["policy"], facts, arguments)
    elif facts["kind"] == "none":
        policy = None
    elif facts["kind"] == "random":
        policy = "random"
    elif facts["kind"] == "table":
        policy = facts.get("table")
    elif facts["kind"] == "function":
        _require_trust(facts["name"], arguments["trust"])
        policy = import_object("the policy", facts["name"])
    elif "path" not in facts:
        raise ValueError("the record's policy came from no file; pass --policy")
    elif not Path(facts["path"]).is_file():
        raise ValueError(f"the agent's file, {facts['path']}, is not there; pass --policy")
    else:
        policy = _load_as_recorded(facts["path"], facts, arguments)
    return policy


def _load_as_recorded(spec: str, facts: Mapping[str, Any], arguments: Arguments) -> PolicyLike:
    """Load a policy with the options of the audit, but for those that are given anew."""
    options = {"frame_stack": facts.get("frame_stack")}
    normalizer = facts.get("normalizer")
    if normalizer is False:
        options["normalizer"] = "none"
    elif isinstance(normalizer, dict) and arguments["policy"] is None:
        # An agent that has moved is left to find the normaliser beside it.
        options["normalizer"] = normalizer.get("path")
    options |= given(arguments, "normalizer", "frame_stack", "trust")
    options["wrapped"] = arguments["wrapped"] or bool(facts.get("wrapped"))
    policy = load_policy(spec, options)
    if "sha256" in facts and (is_agent(policy) or is_onnx_model(policy)):
        _refuse_another_file(getattr(policy, "origin", {}), facts)
    return policy


def _refuse_another_file(origin: Mapping[str, Any], facts: Mapping[str, Any]) -> None:
    for key, whose in (("sha256", "its"), ("external_sha256", "its external data's")):
        if origin.get(key) != facts.get(key):
            raise ValueError(
                f"{origin['path']} is not the file that was audited: {whose} SHA-256 differs"
            )
