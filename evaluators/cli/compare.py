"""The ``compare`` command: single policies, the training runs of algorithms, or a gate."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from evaluators.cli import signals
from evaluators.cli.arguments import Arguments, given, sampling
from evaluators.cli.evaluator import build_evaluator, each_with_specs
from evaluators.cli.output import check_outputs, publish, resumable
from evaluators.cli.policies import AGENT_SUFFIXES, load_policies
from evaluators.collect.study_journal import StudyJournal
from evaluators.policies.forms import PolicyLike
from evaluators.studies.runs import Runs

_NAME_AND_SPEC = re.compile(r"([\w .+-]+)=(.+)")
_WILDCARDS = "*?["


def run(arguments: Arguments) -> int:
    specs = _specs_by_name([*arguments["listed"], *arguments["policies"]])
    run_files = {name: _training_runs(spec) for name, spec in specs.items()}
    has_runs = any(run_files.values())
    if len(specs) < 2 and not has_runs:
        raise ValueError(f"compare needs two or more different policies, got {list(specs)}")
    if not arguments["margins"]:
        return _comparison(arguments, specs, run_files)
    if len(specs) != 2 or has_runs or not arguments["paired"]:
        raise ValueError("--margin pairs two single policies: give the new one, and then the old")
    if arguments["listed"] and arguments["policies"]:  # click does not keep their order
        raise ValueError("with --margin, give both policies after --policy, or neither")
    return _gate(arguments, *_new_and_old(specs))


def _comparison(
    arguments: Arguments, specs: dict[str, str], run_files: dict[str, dict[str, Path]]
) -> int:
    agent_files = [path for runs in run_files.values() for path in runs.values()]
    check_outputs(arguments, inputs=[*specs.values(), *agent_files])
    every_spec = [str(path) for path in agent_files]
    every_spec += [spec for name, spec in specs.items() if not run_files[name]]
    loaded = dict(zip(every_spec, load_policies(every_spec, arguments), strict=True))
    compared: dict[str, PolicyLike | Runs] = {}
    for name, spec in specs.items():
        if run_files[name]:
            compared[name] = Runs({run: loaded[str(path)] for run, path in run_files[name].items()})
        else:
            compared[name] = loaded[spec]
    evaluator = build_evaluator(arguments, list(loaded.values()))
    options = given(arguments, "episodes", "paired") | sampling(arguments)
    with resumable(StudyJournal, arguments["resume"]) as journals:
        comparison = evaluator.compare(compared, resume=journals, **options)
        return publish(each_with_specs(comparison, arguments, specs), arguments)


def _gate(arguments: Arguments, new_spec: str, old_spec: str) -> int:
    margins = signals.by_measure("--margin", arguments["margins"])
    check_outputs(arguments, inputs=[new_spec, old_spec])
    new, old = load_policies([new_spec, old_spec], arguments)
    evaluator = build_evaluator(arguments, [new, old])
    options = sampling(arguments)
    if arguments["episodes"] is not None:
        options["max_episodes"] = arguments["episodes"]
    with resumable(StudyJournal, arguments["resume"]) as journals:
        comparison = evaluator.no_worse(new, old, margins, resume=journals, **options).report
        specs = {"new": new_spec, "old": old_spec}
        return publish(each_with_specs(comparison, arguments, specs), arguments)


def _specs_by_name(texts: Sequence[str]) -> dict[str, str]:
    """Each policy as it was typed, by its name: that same text, unless it starts with ``NAME=``."""
    specs: dict[str, str] = {}
    for text in texts:
        name = spec = text
        match = _NAME_AND_SPEC.fullmatch(text)
        # A file's own name may hold the sign, as lr=0.1.zip does.
        if match and not (_matching_paths(text) or Path(f"{text}.zip").exists()):
            name, spec = match.groups()
        if name in specs or spec in specs.values():
            raise ValueError(
                f"compare needs two or more different policies, but {text} repeats one"
            )
        specs[name] = spec
    return specs


def _new_and_old(specs: dict[str, str]) -> tuple[str, str]:
    """A gate's two policies. One that is named new or old is that, wherever it stands."""
    first, second = specs
    if first.lower() == "old" or second.lower() == "new":
        return specs[second], specs[first]
    if first.lower() == "new" or second.lower() == "old":
        return specs[first], specs[second]
    if any(name != spec for name, spec in specs.items()):
        raise ValueError(
            f"a gate's policies are named new and old, but you gave {first} and {second}; write "
            "new=POLICY old=POLICY"
        )
    if Path(first).stem.lower() == "old" or Path(second).stem.lower() == "new":
        raise ValueError(
            f"the new policy comes first, but you gave {first} and then {second}; swap them, or "
            "write new=POLICY old=POLICY"
        )
    return specs[first], specs[second]


def _training_runs(spec: str) -> dict[str, Path]:
    """The saved agents that a folder or a pattern stands for, by name. Empty for one policy."""
    path = Path(spec).expanduser()
    is_pattern = not path.exists() and any(mark in spec for mark in _WILDCARDS)
    if is_pattern:
        agents = sorted(filter(_holds_an_agent, _matching_paths(spec)))
        if not agents:
            raise ValueError(f"no saved agent matches {spec}")
    elif path.is_dir() and not _is_zoo_run(path):
        agents = sorted(filter(_holds_an_agent, path.iterdir()))
        is_one_policy = len(agents) == 1 and agents[0].is_file()
        if is_one_policy or not agents:
            return {}
    else:
        return {}
    common_folder = os.path.commonpath([agent.parent for agent in agents])
    return {agent.relative_to(common_folder).as_posix(): agent for agent in agents}


def _matching_paths(pattern: str) -> list[Path]:
    # Path.glob takes no absolute pattern.
    matches = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
    return [Path(match) for match in matches]


def _is_zoo_run(folder: Path) -> bool:
    """One run of the RL Zoo has its settings in a subfolder, and may hold checkpoints too."""
    return any(folder.glob("*/config.yml")) and any(folder.glob("*.zip"))


def _holds_an_agent(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    if path.is_dir():
        return any(_holds_an_agent(file) for file in path.glob("*.zip"))
    return path.suffix.lower() in AGENT_SUFFIXES
