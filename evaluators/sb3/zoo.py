"""The settings of an RL Zoo run, read without ``eval`` and without YAML's Python tags."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from evaluators.policies.wrappers import Wrapper
from evaluators.sb3.reading import MIB, Budget, Refusal, Untrusted, read_file, reading
from mcp_gym import checks as check

MAX_YAML_BYTES = MIB // 4
MAX_YAML_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_ORDERED = f"{_TAG}python/object/apply:collections.OrderedDict"
#: Each wrapper that is restored, under the names that Zoo runs have given it.
_WRAPPERS = {
    "stable_baselines3.common.atari_wrappers.AtariWrapper": "AtariWrapper",
    "sb3_contrib.common.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
    "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper": "TimeFeatureWrapper",
    "utils.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
    "rl_zoo3.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
}
_SCALARS = {f"{_TAG}{kind}" for kind in ("null", "bool", "int", "float", "str")}


@dataclass(frozen=True)
class Run:
    """What a Zoo run did to its env. ``folder`` holds its settings and its normaliser.

    ``wrappers`` are the names of all its wrappers, and ``restorable`` is None unless every one of
    them can be restored.
    """

    folder: Path
    normalize: bool
    normalizes_observations: bool
    frame_stack: int
    wrappers: tuple[str, ...]
    restorable: tuple[Wrapper, ...] | None
    env_kwargs: dict[str, Any]


def settings_folder(folder: Path, stem: str | None = None) -> Path | None:
    """Where a run folder keeps ``config.yml``: in ``<Env>/``, or at the top as on model hubs."""
    found = [
        config.parent
        for config in (*sorted(folder.glob("*/config.yml")), *folder.glob("config.yml"))
        if config.with_name("args.yml").is_file()
        or (folder / f"{config.parent.name}.zip").is_file()
    ]
    own = [place for place in found if place.name == stem]
    if len(found) > 1 and not own:
        raise Refusal(
            f"{folder} holds the settings of {len(found)} RL Zoo runs; "
            "give the zip that is named after one, or keep one run in a folder"
        )
    return next(iter(own or found), None)


def read_run(model: Path, trust: bool) -> Run | None:
    """The Zoo run that the zip ``model`` is part of, if any."""
    folder = settings_folder(model.parent, model.stem)
    if folder is None:
        return None
    config = _Settings(folder / "config.yml", trust)
    # As in the Zoo's enjoy.py, arguments from the command line replace those of the config.
    env_kwargs = _Settings(folder / "args.yml", trust).value("env_kwargs")
    with reading(folder / "config.yml"):
        normalize = config.inert("normalize")
        inner, outer = (_entries(config.inert(key)) for key in ("env_wrapper", "vec_env_wrapper"))
        return Run(
            folder=folder,
            normalize=bool(normalize) or normalize == {},
            normalizes_observations=_normalizes_observations(normalize),
            frame_stack=check.integer("frame_stack", config.value("frame_stack") or 1),
            wrappers=tuple(name for name, _ in (*inner, *outer)),
            restorable=None if outer else _restorable(inner),
            env_kwargs=dict(
                (config.value("env_kwargs") or {}) if env_kwargs is None else env_kwargs
            ),
        )


def _normalizes_observations(normalize: Any) -> bool:
    if isinstance(normalize, str):  # source text, such as "dict(norm_obs=False)"
        return not re.search(r"""norm_obs['"]?\s*[=:]\s*False\s*[,)}]""", normalize)
    if isinstance(normalize, dict):
        return bool(normalize.get("norm_obs", True))
    return bool(normalize)


def _entries(wrappers: Any) -> list[tuple[str, Any]]:
    """Each name and its arguments. The Zoo takes a name, ``{name: kwargs}``, or a list."""
    if isinstance(wrappers, list | tuple):
        return [entry for wrapper in wrappers for entry in _entries(wrapper)]
    if isinstance(wrappers, dict):
        return [(str(name), arguments or {}) for name, arguments in wrappers.items()]
    return [(str(wrappers), {})] if wrappers else []


def _restorable(entries: list[tuple[str, Any]]) -> tuple[Wrapper, ...] | None:
    """Only the standard wrappers, and only with numbers and flags as their arguments."""
    for name, arguments in entries:
        if name not in _WRAPPERS or not isinstance(arguments, dict):
            return None
        if not all(isinstance(value, int | float) for value in arguments.values()):
            return None
    return tuple(Wrapper(_WRAPPERS[name], arguments) for name, arguments in entries)


class _Settings:
    """A YAML mapping whose values are built one at a time, so that unused ones need no trust."""

    def __init__(self, path: Path, trust: bool) -> None:
        self._path, self._trust = path, trust
        self._budget = Budget(path, MAX_YAML_VALUES, "values")
        self._nodes: dict[str, yaml.Node] = {}
        self._foreign: list[str] = []
        if path.exists():
            with reading(path):
                root = yaml.compose(read_file(path, MAX_YAML_BYTES), yaml.SafeLoader)
                self._nodes = {key.value: value for key, value in _pairs(root)}

    def inert(self, key: str) -> Any:
        """A value, with the name of each Python object in place of the object."""
        self._foreign = []
        with reading(self._path):
            return self._build(self._nodes[key]) if key in self._nodes else None

    def value(self, key: str) -> Any:
        result = self.inert(key)
        if not self._foreign:
            return result
        if not self._trust:
            raise Untrusted(f"{key} in {self._path}", self._foreign[0])
        with reading(self._path):
            return yaml.UnsafeLoader("").construct_document(self._nodes[key])

    def _build(self, node: yaml.Node) -> Any:
        self._budget.spend()
        if node.tag in _SCALARS:
            return yaml.SafeLoader("").construct_document(node)
        if node.tag in (f"{_TAG}map", _ORDERED):
            return {self._build(key): self._build(value) for key, value in _pairs(node)}
        if node.tag in (f"{_TAG}seq", f"{_TAG}python/tuple"):
            items = [self._build(item) for item in node.value]
            return items if node.tag.endswith("seq") else tuple(items)
        self._foreign.append(node.tag.rpartition(":")[2])
        return self._foreign[-1]


def _pairs(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return list(node.value)
    if node is None or node.tag != _ORDERED:
        raise ValueError("expected a mapping of settings")
    return [pair.value for argument in node.value for pair in argument.value]
