"""The ``replay`` command: from a record back to its env and its policy."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from evaluators.cli import arguments as read
from evaluators.cli import modules
from evaluators.cli.arguments import Arguments, given
from evaluators.cli.output import show
from evaluators.collect import provenance
from evaluators.evaluator import RiskEvaluator
from evaluators.policies.forms import is_agent, is_onnx_model
from evaluators.render import wording
from evaluators.render.text import inert
from evaluators.results import record
from evaluators.studies.compare import Comparison
from evaluators.studies.replay import collection_of
from evaluators.studies.report import Report
from evaluators.studies.runs import RunsComparison
from evaluators.studies.sweep import Sweep
from evaluators.studies.trace import Trace
from mcp_gym import checks as check


def replay(arguments: Arguments) -> int:
    path: Path = arguments["record"]
    reports, episodes = _chosen(path, arguments)
    if arguments["policy"] and len(reports) > 1:
        raise ValueError(f"--policy stands for one of {', '.join(reports)}; say which with --of")
    for recorded in reports.values():
        if "env" not in recorded.run:
            raise ValueError(f"{path} certifies logged episodes, which cannot be run again")
        collection_of(recorded)  # refuses one that cannot be replayed, before any code is loaded
    all_match = True
    for name, recorded in reports.items():
        if name:
            show(f"{inert(name)}:\n")
        stem = "-".join(filter(None, [path.stem, re.sub(r"[^\w.=-]+", "_", name)]))
        for trace in _traces(recorded, episodes, arguments):
            show(f"{trace}\n")
            _animate(trace, path.with_name(f"{stem}-episode-{trace.episode}.gif"))
            all_match = all_match and trace.matches
    return int(not all_match)


def _chosen(path: Path, arguments: Arguments) -> tuple[dict[str, Report], list[int] | None]:
    """The reports to replay, by name, and the episodes if they are not each one's worst."""
    episodes, name = list(arguments["episodes"]) or None, arguments["of"]
    kind = record.read(path).get("kind")
    found: Comparison | RunsComparison | Sweep
    if kind == "comparison":
        found = Comparison.from_json(path)
    elif kind == "runs":
        found = RunsComparison.from_json(path)
    elif kind == "sweep":
        found = Sweep.from_json(path)
    elif name is None:
        return {"": Report.from_json(path)}, episodes
    else:
        raise ValueError(f"--of is for a comparison or a sweep, but {path} has one report")
    reports = dict(found.reports)
    if name is not None:
        by_letters = {key.replace(" ", ""): key for key in reports}
        chosen = check.choice("--of", by_letters.get(name.replace(" ", ""), name), reports)
        reports = {chosen: reports[chosen]}
    if isinstance(found, Comparison) and found.paired and len(found.reports) == 2:
        if episodes is None:
            which = {"count": arguments["worst"], "signal": arguments["signal"]}
            episodes = found.differing_episodes(**which).index.tolist()
        if not episodes:
            raise ValueError("no episode differs that way; name one with --episode")
    elif name is None:
        raise ValueError(f"say which to replay with --of: {wording.some(list(reports), most=8)}")
    return reports, episodes


def _traces(recorded: Report, episodes: list[int] | None, arguments: Arguments) -> list[Trace]:
    evaluator = _rebuilt(recorded, arguments["trust"])
    policy = _recorded_policy(recorded.run["policy"], arguments)
    which = {**given(arguments, "worst", "signal"), "episodes": episodes}
    try:
        return evaluator.replay(recorded, policy, frames=arguments["animation"], **which)
    except gymnasium.error.DependencyNotInstalled as error:
        print(f"mcp-gym: no animation: {error}", file=sys.stderr)
        return evaluator.replay(recorded, policy, **which)


def _animate(trace: Trace, path: Path) -> None:
    if not trace.frames:
        return
    try:
        trace.save_animation(path)
    except OSError as error:  # it was not asked for, so it must not cost the verdict
        print(f"mcp-gym: no animation: {error}", file=sys.stderr)
    else:
        show(f"Saved {path}\n")


def as_named(result: Report, arguments: Arguments, policy: str | None) -> Report:
    """Record functions as the user spelled them, so that a replay can find them."""
    run = {**result.run, "env": {**result.run["env"], "id": arguments["env_id"]}}
    if run["policy"]["kind"] == "function":
        run["policy"] = {**run["policy"], "name": policy}
    if isinstance(run["settings"]["cost"], dict):
        run["settings"] = {**run["settings"], "cost": {provenance.OPAQUE: arguments["cost"]}}
    texts = (*arguments["signals"], *arguments["events"], *arguments["final_events"])
    for name, _, source in (text.partition("=") for text in texts):
        recorded = run["settings"]["signals"][name.strip()]
        if isinstance(recorded["source"], dict):
            recorded["source"] = {provenance.OPAQUE: source.strip()}
    return replace(result, run=run)


def _trusted(spec: str, trust: bool) -> str:
    if not trust:
        raise ValueError(f"the record names the code {spec!r}; pass --trust to import and run it")
    return spec


def _rebuilt(recorded: Report, trust: bool) -> RiskEvaluator:
    env, settings = recorded.run["env"], dict(recorded.run["settings"])
    if env["id"] is None:
        raise ValueError("the record's env was built in Python; use RiskEvaluator.replay there")

    def source(recorded: Any) -> Any:
        if not isinstance(recorded, dict):
            return recorded
        return modules.imported("a cost or an event", _trusted(recorded[provenance.OPAQUE], trust))

    if "cost" in settings:
        settings["cost"] = source(settings["cost"])
    if "signals" in settings:
        settings["signals"] = {
            name: provenance.signal_from(
                provenance.restored(data | {"source": source(data["source"])})
            )
            for name, data in settings["signals"].items()
        }
    if ":" in env["id"].removeprefix("mcp_gym:"):
        _trusted(env["id"], trust)
    kwargs, options = provenance.restored(env["kwargs"]), provenance.restored(settings)
    return RiskEvaluator(modules.env(env["id"]), env_kwargs=kwargs, **options)


def _recorded_policy(facts: dict[str, Any], arguments: Arguments) -> Any:
    spec, kind = arguments["policy"], facts["kind"]
    if spec is None and kind in ("none", "random", "table"):
        return {"random": "random"}.get(kind, facts.get("table"))
    if spec is None and kind == "function":
        return modules.imported("the policy", _trusted(facts["name"], arguments["trust"]))
    if spec is None and "path" not in facts:
        raise ValueError("the record's policy came from no file; pass --policy")
    if spec is None and not Path(facts.get("path", "")).is_file():
        raise ValueError(f"the agent's file, {facts.get('path')}, is not there; pass --policy")
    normalizer = facts.get("normalizer")
    found = normalizer.get("path") if isinstance(normalizer, dict) and spec is None else None
    before = {
        "normalizer": "none" if normalizer is False else found,
        "frame_stack": facts.get("frame_stack"),
    }
    options = {**before, **given(arguments, "normalizer", "frame_stack", "trust")}
    options["wrapped"] = arguments["wrapped"] or bool(facts.get("wrapped"))
    policy = read.policy(spec or facts["path"], options)
    is_file = is_agent(policy) or is_onnx_model(policy)
    if is_file and "sha256" in facts:
        for key, what in (("sha256", "its"), ("external_sha256", "its external data's")):
            if facts.get(key) != policy.origin.get(key):
                raise ValueError(
                    f"{policy.origin['path']} is not the file that was audited: {what} SHA-256 "
                    "differs"
                )
    return policy
