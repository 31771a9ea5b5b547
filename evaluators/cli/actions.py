"""What each command does. Each returns its exit status."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from evaluators.cli import arguments as read
from evaluators.cli import entrants, off_policy, replaying, signals
from evaluators.cli.arguments import Arguments, given
from evaluators.cli.literals import lists, literal
from evaluators.cli.output import keeping, protect, publish
from evaluators.collect.journal import Journal
from evaluators.collect.journals import Journals
from evaluators.data.signals import Signal, arranged
from evaluators.inference.panel import Panel
from evaluators.logs import read_log
from evaluators.results.files import sha256
from evaluators.studies import plan as planning
from evaluators.studies.compare import Comparison
from evaluators.studies.given import of_samples
from evaluators.studies.report import Report
from evaluators.studies.runs import Runs, RunsComparison
from evaluators.studies.sweep import Sweep

_Grid = TypeVar("_Grid", Comparison, RunsComparison, Sweep)


def audit(arguments: Arguments) -> int:
    protect(arguments, arguments["policy"])
    limits, sizes = signals.limits(arguments), given(arguments, "episodes", "transitions", "width")
    if arguments["sweep"]:
        return _sweep(arguments, limits, sizes)
    if limits and sizes.keys() - {"episodes"}:
        raise ValueError("--limit takes its budget from --episodes, not --transitions or --width")
    if "episodes" in sizes and (limits or "width" in sizes):
        sizes["max_episodes"] = sizes.pop("episodes")
    policy = read.policy(arguments["policy"], arguments)
    evaluator = read.evaluator(arguments, [policy])
    with keeping(Journal, arguments["resume"]) as journal:
        options = {**sizes, **_sampling(arguments), "resume": journal}
        if limits:
            result = evaluator.audit(policy, **limits, **options).report
        else:
            result = evaluator.evaluate(policy, **options)
        return publish(replaying.as_named(result, arguments, arguments["policy"]), arguments)


def _sweep(arguments: Arguments, limits: Arguments, sizes: Arguments) -> int:
    if sizes.keys() - {"episodes"}:
        raise ValueError("--sweep takes its size from --episodes, not --transitions or --width")
    over = lists("--sweep", arguments["sweep"])
    policy = read.policy(arguments["policy"], arguments)
    # The env may not build without them.
    evaluator = read.evaluator(
        arguments, [policy], {key: each[0] for key, each in over.items() if each}
    )
    with keeping(Journals, arguments["resume"]) as journals:
        options = {**sizes, **limits, **_sampling(arguments), "resume": journals}
        result = evaluator.sweep(policy, over, **options)
        spellings = dict.fromkeys(result.reports, arguments["policy"])
        return publish(_all_as_named(result, arguments, spellings), arguments)


def certify(arguments: Arguments) -> int:
    path = Path(arguments["file"])
    protect(arguments, path, *off_policy.policy_files(arguments))
    if path.suffix == ".json":
        raise ValueError(f"{path} is JSON, not a log; to look into a record, use mcp-gym replay")
    of_file = {
        "select": read.selection(arguments),
        **{name: literal(arguments[name]) for name in ("gamma", "horizon")},
        **given(arguments, "checkpoint", "rows", "pool", "sheet", "fixed_policy", "decimal"),
        **off_policy.options(arguments),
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
    return publish(replace(result, run={"file": origin}), arguments)


def compare(arguments: Arguments) -> int:
    spellings = entrants.named([*arguments["listed"], *arguments["policies"]])
    files = {name: entrants.runs_in(spelling) for name, spelling in spellings.items()}
    margins = signals.by_measure("--margin", arguments["margins"])
    has_runs = any(files.values())
    if len(spellings) < 2 and not has_runs:
        raise ValueError(f"compare needs two or more different policies, got {list(spellings)}")
    if margins and (len(spellings) != 2 or has_runs or not arguments["paired"]):
        raise ValueError("--margin pairs two single policies: give the new one, and then the old")
    if margins:
        if arguments["listed"] and arguments["policies"]:
            raise ValueError("with --margin, give both policies after --policy, or neither")
        spellings = entrants.new_first(spellings)
    protect(arguments, *spellings.values(), *(p for runs in files.values() for p in runs.values()))
    policies: dict[str, Any] = {}
    each: list[Any] = []
    for name, spelling in spellings.items():
        runs = {run: read.policy(str(path), arguments) for run, path in files[name].items()}
        policies[name] = Runs(runs) if runs else read.policy(spelling, arguments)
        each += runs.values() or [policies[name]]
    evaluator = read.evaluator(arguments, each)
    with keeping(Journals, arguments["resume"]) as journals:
        options = {**_sampling(arguments), "resume": journals}
        result: Any
        if margins:
            if arguments["episodes"] is not None:
                options["max_episodes"] = arguments["episodes"]
            new, old = policies.values()
            result = evaluator.no_worse(new, old, margins, **options).report
            spellings = dict(zip(result.reports, spellings.values(), strict=True))
        else:
            options |= given(arguments, "episodes", "paired")
            result = evaluator.compare(policies, **options)
        return publish(_all_as_named(result, arguments, spellings), arguments)


def plan(arguments: Arguments) -> int:
    protect(arguments, arguments["pilot"])
    pilot = arguments["pilot"] and Report.from_json(arguments["pilot"])
    options = given(arguments, "accuracy", "gamma", "cost_range", "confidence")
    return publish(planning.plan(arguments["measure"], pilot=pilot, **options), arguments)


def exact(arguments: Arguments) -> int:
    protect(arguments, arguments["policy"])
    policy = read.policy(arguments["policy"], arguments)
    law = read.evaluator(arguments, [policy]).exact(
        policy,
        tolerance=arguments["tolerance"],
        deterministic=not arguments["stochastic"],
        memory=arguments["memory"] * 1e9,
    )
    return publish(law, arguments)


def replay(arguments: Arguments) -> int:
    return replaying.replay(arguments)


def _all_as_named(
    result: _Grid, arguments: Arguments, spellings: Mapping[str, str | None]
) -> _Grid:
    """``spellings`` has each cell's policy as it was typed."""
    reports = {
        name: replaying.as_named(report, arguments, spellings.get(name))
        for name, report in result.reports.items()
    }
    return result.with_reports(reports)


def _sampling(arguments: Arguments) -> Arguments:
    return {"seed": arguments["seed"], "deterministic": not arguments["stochastic"]}
