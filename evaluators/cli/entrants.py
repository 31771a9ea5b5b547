"""What ``compare`` is given: single policies, and the training runs of algorithms."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

_NAMED = re.compile(r"([\w .+-]+)=(.+)")
_AGENT_SUFFIXES = (".zip", ".onnx")
_PATTERN_MARKS = "*?["


def named(texts: Sequence[str]) -> dict[str, str]:
    """Each policy's spelling by its name, which is the spelling unless it starts with ``NAME=``."""
    found: dict[str, str] = {}
    for text in texts:
        name, spelling = text, text
        match = _NAMED.fullmatch(text)
        if match and not (_matches(text) or Path(f"{text}.zip").exists()):  # as in lr=0.1.zip
            name, spelling = match.groups()
        if name in found or spelling in found.values():
            raise ValueError(
                f"compare needs two or more different policies, but {text} repeats one"
            )
        found[name] = spelling
    return found


def new_first(spellings: dict[str, str]) -> dict[str, str]:
    """A gate's two policies. One that is named new or old is that, wherever it stands."""
    first, second = spellings
    if first.lower() == "old" or second.lower() == "new":
        return {name: spellings[name] for name in (second, first)}
    if Path(first).stem.lower() == "old" or Path(second).stem.lower() == "new":
        raise ValueError(
            f"the new policy comes first, but you gave {first} and then {second}; swap them, or "
            "write new=POLICY old=POLICY"
        )
    return spellings


def runs_in(spelling: str) -> dict[str, Path]:
    """The saved agents that a folder or a pattern stands for, or none if it is one policy."""
    path = Path(spelling).expanduser()
    if path.is_dir():
        agents = [] if _is_zoo_run(path) else sorted(filter(_holds_an_agent, path.iterdir()))
        if len(agents) == 1 and agents[0].is_file():
            return {}
    elif path.exists() or not any(mark in spelling for mark in _PATTERN_MARKS):
        return {}
    else:
        agents = sorted(filter(_holds_an_agent, _matches(spelling)))
        if not agents:
            raise ValueError(f"no saved agent matches {spelling}")
    if not agents:
        return {}
    shared = os.path.commonpath([agent.parent for agent in agents])
    return {agent.relative_to(shared).as_posix(): agent for agent in agents}


def _matches(pattern: str) -> list[Path]:
    # Path.glob takes no absolute pattern.
    found = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
    return list(map(Path, found))


def _is_zoo_run(folder: Path) -> bool:
    """It has its settings in a subfolder, and may hold checkpoints beside the final model."""
    return any(folder.glob("*/config.yml")) and any(folder.glob("*.zip"))


def _holds_an_agent(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    if path.is_dir():
        return any(_holds_an_agent(file) for file in path.glob("*.zip"))
    return path.suffix.lower() in _AGENT_SUFFIXES
