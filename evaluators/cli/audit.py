"""The ``audit`` command: one policy's certificates, a verdict on limits, or a sweep."""

from evaluators.cli import signals
from evaluators.cli.arguments import Arguments, given, sampling
from evaluators.cli.evaluator import build_evaluator, each_with_specs, with_specs
from evaluators.cli.literals import lists
from evaluators.cli.output import check_outputs, publish, resumable
from evaluators.cli.policies import load_policies
from evaluators.collect.journal import Journal
from evaluators.collect.study_journal import StudyJournal


def run(arguments: Arguments) -> int:
    check_outputs(arguments, inputs=[arguments["policy"]])
    if arguments["sweep"]:
        return _sweep(arguments)
    limits = signals.limits(arguments)
    size = given(arguments, "episodes", "transitions", "width")
    if limits and size.keys() - {"episodes"}:
        raise ValueError("--limit takes its budget from --episodes, not --transitions or --width")
    stops_by_itself = bool(limits) or "width" in size
    if stops_by_itself and "episodes" in size:
        size["max_episodes"] = size.pop("episodes")
    (policy,) = load_policies([arguments["policy"]], arguments)
    evaluator = build_evaluator(arguments, [policy])
    options = size | sampling(arguments)
    with resumable(Journal, arguments["resume"]) as journal:
        if limits:
            report = evaluator.audit(policy, resume=journal, **limits, **options).report
        else:
            report = evaluator.evaluate(policy, resume=journal, **options)
        return publish(with_specs(report, arguments, arguments["policy"]), arguments)


def _sweep(arguments: Arguments) -> int:
    if given(arguments, "transitions", "width"):
        raise ValueError("--sweep takes its size from --episodes, not --transitions or --width")
    options = signals.limits(arguments) | given(arguments, "episodes") | sampling(arguments)
    over = lists("--sweep", arguments["sweep"])
    (policy,) = load_policies([arguments["policy"]], arguments)
    # The env may not build without the swept arguments.
    first_scenario = {key: values[0] for key, values in over.items() if values}
    evaluator = build_evaluator(arguments, [policy], first_scenario)
    with resumable(StudyJournal, arguments["resume"]) as journals:
        sweep = evaluator.sweep(policy, over, resume=journals, **options)
        specs = dict.fromkeys(sweep.reports, arguments["policy"])
        return publish(each_with_specs(sweep, arguments, specs), arguments)
