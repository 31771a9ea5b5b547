"""What each command does. Each returns its exit status."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import platformdirs

from evaluators.cli import arguments as read
from evaluators.cli import modules, signals
from evaluators.cli.arguments import Arguments, given
from evaluators.cli.literals import literal
from evaluators.collect import provenance
from evaluators.collect.journal import Journal
from evaluators.data.signals import Signal, arranged
from evaluators.evaluator import RiskEvaluator
from evaluators.inference.certificates import Verdict
from evaluators.inference.panel import Panel
from evaluators.logs import read_log
from evaluators.policies.forms import is_agent, is_onnx_model
from evaluators.results.files import check_writable, sha256
from evaluators.studies import plan as planning
from evaluators.studies.given import of_samples
from evaluators.studies.replay import collection_of
from evaluators.studies.report import Report

_STATUS = {None: 0, Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
_PATIENCE = 5.0  # seconds before an audit is worth saving


def audit(arguments: Arguments) -> int:
    _protect(arguments, arguments["policy"])
    limits, sizes = signals.limits(arguments), given(arguments, "episodes", "transitions", "width")
    if limits and sizes.keys() - {"episodes"}:
        raise ValueError("--limit takes its budget from --episodes, not --transitions or --width")
    if "episodes" in sizes and (limits or "width" in sizes):
        sizes["max_episodes"] = sizes.pop("episodes")
    policy = read.policy(arguments["policy"], arguments)
    evaluator = read.evaluator(arguments, [policy])
    with _journal(arguments["resume"]) as journal:
        options = {**sizes, **_sampling(arguments), "resume": journal}
        if limits:
            result = evaluator.audit(policy, **limits, **options).report
        else:
            result = evaluator.evaluate(policy, **options)
        return _publish(_as_named(result, arguments), arguments)


def certify(arguments: Arguments) -> int:
    path = Path(arguments["file"])
    _protect(arguments, path)
    if path.suffix == ".json":
        raise ValueError(f"{path} is JSON, not a log; to look into a record, use mcp-gym replay")
    of_file = {
        "select": read.selection(arguments),
        **{name: literal(arguments[name]) for name in ("gamma", "horizon")},
        **given(arguments, "checkpoint", "rows", "pool", "sheet", "fixed_policy", "decimal"),
    }
    of_cost = {"cost": arguments["cost"], "tail": read.tail(arguments)}
    main = read_log(arguments["file"], **of_cost, **signals.declarations(arguments), **of_file)
    if not main.negated_reward and given(arguments, "floor", "reward_range", "return_range"):
        raise ValueError(f"{path} holds costs; use --cap, --cost-range or --total-range for them")
    named = {main.kind.value: Signal(main.kind, None, signals.measures(arguments))}
    samples = {main.kind.value: main}
    if others := signals.others(arguments, str):
        if main.kind.value in others:
            raise ValueError(f"the log's own signal is named {main.kind.value!r}; rename the other")
        named |= others
        samples |= read_log(arguments["file"], signals=others, **of_file)
    options = (arguments[name] for name in ("confidence", "side", "method"))
    panel = Panel.of(arranged(named, arguments["clip"], has_main=True), *options, has_main=True)
    limits = signals.limits(arguments)
    result = of_samples(panel.with_limits(limits.get("limits"), limits.get("at_least")), samples)
    origin = {"path": str(path), **({"sha256": sha256(path)} if path.is_file() else {})}
    return _publish(replace(result, run={"file": origin}), arguments)


def compare(arguments: Arguments) -> int:
    names = [*arguments["listed"], *arguments["policies"]]
    if len(set(names)) < max(len(names), 2):
        raise ValueError(f"compare needs two or more different policies, got {names}")
    _protect(arguments, *names)
    policies = {name: read.policy(name, arguments) for name in names}
    evaluator = read.evaluator(arguments, list(policies.values()))
    return _publish(
        evaluator.compare(policies, arguments["episodes"], **_sampling(arguments)), arguments
    )


def plan(arguments: Arguments) -> int:
    _protect(arguments, arguments["pilot"])
    pilot = arguments["pilot"] and Report.from_json(arguments["pilot"])
    options = given(arguments, "accuracy", "gamma", "cost_range", "confidence")
    return _publish(planning.plan(arguments["measure"], pilot=pilot, **options), arguments)


def exact(arguments: Arguments) -> int:
    _protect(arguments, arguments["policy"])
    policy = read.policy(arguments["policy"], arguments)
    law = read.evaluator(arguments, [policy]).exact(
        policy,
        tolerance=arguments["tolerance"],
        deterministic=not arguments["stochastic"],
        memory=arguments["memory"] * 1e9,
    )
    return _publish(law, arguments)


def replay(arguments: Arguments) -> int:
    path: Path = arguments["record"]
    recorded = Report.from_json(path)
    if "env" not in recorded.run:
        raise ValueError(f"{path} certifies logged episodes, which cannot be run again")
    collection_of(recorded)  # refuses a record that cannot be replayed, before any code is loaded
    evaluator = _rebuilt(recorded, arguments["trust"])
    policy = _recorded_policy(recorded.run["policy"], arguments)
    which = {**given(arguments, "worst", "signal"), "episodes": arguments["episodes"] or None}
    try:
        traces = evaluator.replay(recorded, policy, frames=arguments["animation"], **which)
    except gymnasium.error.DependencyNotInstalled as error:
        print(f"mcp-gym: no animation: {error}", file=sys.stderr)
        traces = evaluator.replay(recorded, policy, **which)
    for trace in traces:
        _show(f"{trace}\n")
        if trace.frames:
            animation = path.with_name(f"{path.stem}-episode-{trace.episode}.gif")
            try:
                trace.save_animation(animation)
            except OSError as error:  # it was not asked for, so it must not cost the verdict
                print(f"mcp-gym: no animation: {error}", file=sys.stderr)
            else:
                _show(f"Saved {animation}\n")
    return int(not all(trace.matches for trace in traces))


def _sampling(arguments: Arguments) -> Arguments:
    return {"seed": arguments["seed"], "deterministic": not arguments["stochastic"]}


def _protect(arguments: Arguments, *inputs: Any) -> None:
    """Refuse, before any work, outputs that cannot be written or would overwrite another file."""
    taken = {Path(item).resolve() for item in inputs if item}
    for path in filter(None, (arguments["json_path"], arguments.get("html_path"))):
        if path.resolve() in taken:
            raise ValueError(f"{path} is already an input or an output; choose another name")
        taken.add(path.resolve())
        check_writable(path)


def _publish(result: Any, arguments: Arguments) -> int:
    # Files first: a closed pipe must not cost the record.
    try:
        if arguments["json_path"]:
            result.to_json(arguments["json_path"])
        if arguments.get("html_path"):
            result.to_html(arguments["html_path"])
    finally:
        _show(result)
    return _STATUS[getattr(result, "verdict", None)]


def _show(result: object) -> None:
    """Print. A reader that has had enough, as ``head`` does, changes no exit status."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _journal(folder: str | None) -> Iterator[Journal]:
    """Keep finished blocks until the results are out; by default, only those of a long run."""
    told = bool(folder)
    if folder and Journal(folder).saved_seed() is None:
        print(
            f"mcp-gym: nothing is saved in {folder}, so this audit starts afresh", file=sys.stderr
        )

    def tell() -> None:
        nonlocal told
        told, note = True, f"if this audit stops early, repeat it with --resume {journal.folder}"
        print(f"mcp-gym: {note}", file=sys.stderr)

    default = platformdirs.user_cache_path("mcp-gym") / f"audit-{secrets.token_hex(4)}"
    journal = Journal(folder) if folder else Journal(default, _PATIENCE, tell)
    try:
        yield journal
    except BaseException as error:
        if not told and journal.has_written:
            if isinstance(error, KeyboardInterrupt):
                tell()
            else:
                journal.discard()
        raise
    journal.discard()


def _as_named(result: Report, arguments: Arguments) -> Report:
    """Record functions as the user spelled them, so that a replay can find them."""
    run = {**result.run, "env": {**result.run["env"], "id": arguments["env_id"]}}
    if run["policy"]["kind"] == "function":
        run["policy"] = {**run["policy"], "name": arguments["policy"]}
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
