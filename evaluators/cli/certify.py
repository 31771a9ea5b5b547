"""The ``certify`` command: certificates from logged episodes."""

from dataclasses import replace
from pathlib import Path

from evaluators.cli import signals
from evaluators.cli.arguments import Arguments, given, named_texts, refuse_repeats
from evaluators.cli.literals import literal
from evaluators.cli.output import check_outputs, publish
from evaluators.cli.policies import AGENT_SUFFIXES, TABLE_SUFFIXES, load_policies
from evaluators.data.sample import CostSample
from evaluators.data.signals import Signal, arranged
from evaluators.inference.panel import Panel
from evaluators.logs import read_log
from evaluators.logs.off_policy import LOGARITHM
from evaluators.results.files import sha256
from evaluators.seeding.seeds import resolve_seed
from evaluators.studies.given import of_samples


def run(arguments: Arguments) -> int:
    file: str = arguments["file"]
    path = Path(file)
    policy_specs = filter(_names_a_policy, given(arguments, "behaviour", "target").values())
    check_outputs(arguments, inputs=[path, *policy_specs])
    if path.suffix == ".json":
        raise ValueError(f"{path} is JSON, not a log; to look into a record, use mcp-gym replay")

    options = _reading_options(arguments) | _off_policy_options(arguments)
    main = _read_main_signal(arguments, options)
    main_name = main.kind.value
    samples = {main_name: main}
    others = signals.other_signals(arguments, source_of=str)  # in a log, a source is a column
    if main_name in others:
        raise ValueError(f"the log's own signal is named {main_name!r}; rename the other")
    if others:
        samples |= read_log(file, signals=others, **options)

    main_signal = Signal(main.kind, None, signals.main_measures(arguments))
    report = of_samples(_panel({main_name: main_signal, **others}, arguments), samples)
    origin = {"path": str(path)}
    if path.is_file():
        origin["sha256"] = sha256(path)
    return publish(replace(report, run={"file": origin}), arguments)


def _read_main_signal(arguments: Arguments, options: Arguments) -> CostSample:
    """The log's own costs or returns, under what is declared of them."""

    def read(**declared: object) -> CostSample:
        file = arguments["file"]
        return read_log(file, signals=None, cost=arguments["cost"], **declared, **options)

    declared = signals.main_declarations(arguments)
    if not given(arguments, "floor", "reward_range", "return_range"):
        return read(**declared)
    try:
        sample = read(**declared)
    except ValueError:
        # A negated range seldom fits costs, and then the error would blame the range.
        sample = read()
        if sample.negated_reward:
            raise
    if not sample.negated_reward:
        raise ValueError(
            f"{arguments['file']} holds costs; use --cap, --cost-range or --total-range for them"
        )
    return sample


def _panel(named: dict[str, Signal], arguments: Arguments) -> Panel:
    """What to certify of each signal, and its limits. The first signal is the main one."""
    panel = Panel.of(
        arranged(named, arguments["clip"], has_main=True),
        arguments["confidence"],
        arguments["side"],
        arguments["method"],
        has_main=True,
    )
    limits = signals.limits(arguments)
    return panel.with_limits(limits.get("limits"), limits.get("at_least"))


def _reading_options(arguments: Arguments) -> Arguments:
    """The options of `read_log` that say which episodes to read, and which of their steps."""
    # The values stay text, since the label 1.10 is not the label 1.1.
    selected = named_texts("--select", "COLUMN=VALUE, such as algorithm=ppo", arguments["select"])
    refuse_repeats("--select", [column for column, _ in selected])
    return {
        "select": dict(selected),
        "gamma": literal(arguments["gamma"]),
        "horizon": literal(arguments["horizon"]),
        **given(arguments, "checkpoint", "rows", "pool", "sheet", "fixed_policy", "decimal"),
    }


def _off_policy_options(arguments: Arguments) -> Arguments:
    """The options of `read_log` that judge one policy by another's log."""
    options = given(arguments, "max_ratio", "deterministic", "seed")
    for name in ("observation", "action"):
        columns = arguments[name]
        if len(columns) == 1:
            options[name] = columns[0]
        elif columns:
            options[name] = columns
    specs = {}
    for role, spec in given(arguments, "behaviour", "target").items():
        # Any seed is drawn here, so that both readings of the log have the same pilot.
        options["seed"] = resolve_seed(options.get("seed"))
        if not _names_a_policy(spec):
            options[role] = spec
        elif spec.lower().endswith(".onnx"):
            raise ValueError(f"{spec} gives no probabilities of actions; put them in a column")
        else:
            specs[role] = spec
    policies = load_policies(list(specs.values()), arguments)
    return options | dict(zip(specs, policies, strict=True))


def _names_a_policy(spec: str) -> bool:
    """Whether the text names a file, a folder or some code, and not a column."""
    if spec.startswith((LOGARITHM, "info:")):
        return False
    is_code = ":" in spec
    is_file = Path(spec).suffix.lower() in TABLE_SUFFIXES + AGENT_SUFFIXES
    # A bare word is a column, even if a folder has that name.
    is_path = "/" in spec and Path(spec).exists()
    return is_code or is_file or is_path
