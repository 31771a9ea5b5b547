"""The settings of an RL Zoo run, read without ``eval`` and without YAML's Python tags."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evaluators.policies.wrappers import Wrapper
from evaluators.sb3.saved.refusals import MIB, Budget, Refusal, Untrusted, read_file, reading
from mcp_gym import checks as check

MAX_YAML_BYTES = MIB // 4
MAX_YAML_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_SCALAR_TAGS = {f"{_TAG}{kind}" for kind in ("null", "bool", "int", "float", "str")}
_LIST_TAG = f"{_TAG}seq"
_TUPLE_TAG = f"{_TAG}python/tuple"
_DICT_TAG = f"{_TAG}map"
_ORDERED_DICT_TAG = f"{_TAG}python/object/apply:collections.OrderedDict"
#: Each wrapper that is restored, under the names that Zoo runs have given it.
_RESTORABLE = {
    "stable_baselines3.common.atari_wrappers.AtariWrapper": "AtariWrapper",
    "sb3_contrib.common.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
    "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper": "TimeFeatureWrapper",
    "utils.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
    "rl_zoo3.wrappers.TimeFeatureWrapper": "TimeFeatureWrapper",
}
#: In the source text that the Zoo evaluates, such as "dict(norm_obs=False)".
_NORM_OBS_IS_FALSE = re.compile(r"""norm_obs['"]?\s*[=:]\s*False\s*[,)}]""")


@dataclass(frozen=True)
class ZooRun:
    """What a Zoo run did to its env.

    Attributes
    ----------
    folder
        Holds its settings and its normaliser.
    normalize, normalizes_observations
        Whether it used ``VecNormalize`` at all, and for more than rewards.
    wrapper_names
        Those of all its other wrappers.
    wrappers
        The same, ready to apply. None unless every one of them can be restored.
    """

    folder: Path
    normalize: bool
    normalizes_observations: bool
    frame_stack: int
    wrapper_names: tuple[str, ...]
    wrappers: tuple[Wrapper, ...] | None
    env_kwargs: dict[str, Any]
    env_id: str


class _NamedWrapper(NamedTuple):
    name: str
    arguments: object


def settings_folder(folder: Path, model_name: str | None = None) -> Path | None:
    """Where a run folder keeps ``config.yml``: in ``<Env>/``, or at the top as on model hubs."""
    configs = [*sorted(folder.glob("*/config.yml")), *folder.glob("config.yml")]
    # Other tools write a config.yml too. The Zoo's has args.yml beside it, or a zip of its name.
    found = [
        config.parent
        for config in configs
        if config.with_name("args.yml").is_file()
        or (folder / f"{config.parent.name}.zip").is_file()
    ]
    for settings in found:
        if settings.name == model_name:
            return settings
    if len(found) > 1:
        raise Refusal(
            f"{folder} holds the settings of {len(found)} RL Zoo runs; "
            "give the zip that is named after one, or keep one run in a folder"
        )
    return found[0] if found else None


def read_run(model: Path, trust: bool) -> ZooRun | None:
    """The Zoo run that the zip ``model`` is part of, if any."""
    folder = settings_folder(model.parent, model.stem)
    if folder is None:
        return None
    config = _Settings(folder / "config.yml", trust)
    # As in the Zoo's enjoy.py, arguments from the command line replace those of the config.
    command_line = _Settings(folder / "args.yml", trust)
    env_kwargs = command_line.value("env_kwargs")
    with reading(folder / "config.yml"):
        if env_kwargs is None:
            env_kwargs = config.value("env_kwargs") or {}
        normalize = config.inert_value("normalize")
        env_wrappers = _named_wrappers(config.inert_value("env_wrapper"))
        vector_wrappers = _named_wrappers(config.inert_value("vec_env_wrapper"))
        return ZooRun(
            folder=folder,
            normalize=bool(normalize) or normalize == {},  # {} stands for the default arguments
            normalizes_observations=_normalizes_observations(normalize),
            frame_stack=check.integer("frame_stack", config.value("frame_stack") or 1),
            wrapper_names=tuple(wrapper.name for wrapper in env_wrappers + vector_wrappers),
            wrappers=None if vector_wrappers else _restored(env_wrappers),
            env_kwargs=dict(env_kwargs),
            env_id=str(command_line.inert_value("env") or folder.name),
        )


def _normalizes_observations(normalize: object) -> bool:
    if isinstance(normalize, str):
        return not _NORM_OBS_IS_FALSE.search(normalize)
    if isinstance(normalize, dict):
        return bool(normalize.get("norm_obs", True))
    return bool(normalize)


def _named_wrappers(setting: object) -> list[_NamedWrapper]:
    """The Zoo takes a name, ``{name: kwargs}``, or a list of either."""
    if isinstance(setting, list | tuple):
        return [wrapper for item in setting for wrapper in _named_wrappers(item)]
    if isinstance(setting, dict):
        return [_NamedWrapper(str(name), arguments or {}) for name, arguments in setting.items()]
    if setting:
        return [_NamedWrapper(str(setting), {})]
    return []


def _restored(named: list[_NamedWrapper]) -> tuple[Wrapper, ...] | None:
    """The wrappers, if all are standard ones whose arguments are numbers and flags."""
    wrappers = []
    for name, arguments in named:
        if name not in _RESTORABLE or not isinstance(arguments, dict):
            return None
        if not all(isinstance(value, int | float) for value in arguments.values()):
            return None
        wrappers.append(Wrapper(_RESTORABLE[name], arguments))
    return tuple(wrappers)


class _Settings:
    """A YAML mapping whose values are built one at a time, so that unused ones need no trust."""

    def __init__(self, path: Path, trust: bool) -> None:
        self._path = path
        self._trust = trust
        self._budget = Budget(path, MAX_YAML_VALUES, "values")
        self._nodes: dict[str, yaml.Node] = {}
        if path.exists():
            with reading(path):
                root = yaml.compose(read_file(path, MAX_YAML_BYTES), yaml.SafeLoader)
                self._nodes = {key.value: value for key, value in _pairs(root)}

    def inert_value(self, key: str) -> object:
        """A value, with the name of each Python object in place of the object."""
        value, _ = self._read(key)
        return value

    def value(self, key: str) -> Any:
        """A value, which needs trust if it holds Python objects."""
        value, object_names = self._read(key)
        if not object_names:
            return value
        if not self._trust:
            raise Untrusted(f"{key} in {self._path}", object_names[0])
        with reading(self._path):
            return yaml.UnsafeLoader("").construct_document(self._nodes[key])

    def _read(self, key: str) -> tuple[object, list[str]]:
        """The inert value or None, and the names of the Python objects in it."""
        object_names: list[str] = []
        if key not in self._nodes:
            return None, object_names
        with reading(self._path):
            return self._build(self._nodes[key], object_names), object_names

    def _build(self, node: yaml.Node, object_names: list[str]) -> object:
        self._budget.spend()
        if node.tag in _SCALAR_TAGS:
            return yaml.SafeLoader("").construct_document(node)
        if node.tag in (_DICT_TAG, _ORDERED_DICT_TAG):
            return {
                self._build(key, object_names): self._build(value, object_names)
                for key, value in _pairs(node)
            }
        if node.tag == _LIST_TAG:
            return [self._build(item, object_names) for item in node.value]
        if node.tag == _TUPLE_TAG:
            return tuple(self._build(item, object_names) for item in node.value)
        _, _, name = node.tag.rpartition(":")
        object_names.append(name)
        return name


def _pairs(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    """The keys and values of a dict, or of an ``OrderedDict`` called with a list of pairs."""
    if isinstance(node, yaml.MappingNode):
        return list(node.value)
    if node is None or node.tag != _ORDERED_DICT_TAG:
        raise ValueError("expected a mapping of settings")
    return [pair.value for argument in node.value for pair in argument.value]
