"""The ``plan`` and ``exact`` commands, which compute their answers and run no episode."""

from evaluators.cli.arguments import Arguments, given
from evaluators.cli.evaluator import build_evaluator
from evaluators.cli.output import check_outputs, publish
from evaluators.cli.policies import load_policies
from evaluators.studies.plan import plan
from evaluators.studies.report import Report

_GIGABYTE = 1e9


def run_plan(arguments: Arguments) -> int:
    check_outputs(arguments, inputs=[arguments["pilot"]])
    options = given(arguments, "accuracy", "gamma", "cost_range", "confidence")
    if arguments["pilot"]:
        options["pilot"] = Report.from_json(arguments["pilot"])
    return publish(plan(arguments["measure"], **options), arguments)


def run_exact(arguments: Arguments) -> int:
    check_outputs(arguments, inputs=[arguments["policy"]])
    (policy,) = load_policies([arguments["policy"]], arguments)
    law = build_evaluator(arguments, [policy]).exact(
        policy,
        tolerance=arguments["tolerance"],
        deterministic=not arguments["stochastic"],
        memory=arguments["memory"] * _GIGABYTE,
    )
    return publish(law, arguments)
