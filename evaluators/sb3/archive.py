"""An SB3 model zip: its fields, its weights, and the stages that `RiskCallback` adds to it."""

import base64
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from evaluators.policies.stages import Stage, from_plain
from evaluators.sb3.preprocessing import check_statistics
from evaluators.sb3.reading import MIB, Refusal, Untrusted, brief, limit, reading
from evaluators.sb3.unpickling import Reader
from evaluators.sb3.values import Builder, unpickle

STAGES_MEMBER = "mcp_gym_stages.json"
STAGES_VERSION = 1

MAX_JSON_BYTES = 256 * MIB
MAX_JSON_VALUES = 5_000_000
MAX_WEIGHT_BYTES = 2048 * MIB

_WEIGHTS = "policy.pth"
_REQUIRED = ("policy_class", "observation_space", "action_space")
_TENSOR_PARTS = {"collections.OrderedDict", "torch._utils._rebuild_tensor_v2"}


class Archive:
    """A model zip whose pickled fields are decoded only when asked for."""

    def __init__(self, path: Path, trust: bool) -> None:
        self.path, self.trust = path, trust
        with reading(path, "give a zip written by model.save"), zipfile.ZipFile(path) as file:
            self._members = set(file.namelist())
        self._require("data", _WEIGHTS, among=self._members)
        with reading(path):
            self._fields = dict(self._json("data"))
        self._require(*_REQUIRED, among=self._fields)

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def is_set(self, key: str) -> bool:
        return self._fields.get(key) is not None

    def field(self, key: str, build: Callable[[Builder, Any], Any] = Builder.build) -> Any:
        """The value of a field, or None. ``build`` is given the description of a pickled one."""
        value = self._fields.get(key)
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        what = f"the {key} in {self.path}"
        with reading(what):
            return unpickle(base64.b64decode(value[":serialized:"]), what, self.trust, build)

    def weights(self) -> tuple[dict[str, Any], int]:
        """The policy's state dict, and the size in bytes of the file that held it."""
        what = f"{_WEIGHTS} in {self.path}"
        with reading(what):
            data = self._read(_WEIGHTS, MAX_WEIGHT_BYTES)
            if not self.trust:
                _check_weights(data, what)
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            return dict(state), len(data)

    def stages(self) -> list[Stage] | None:
        """The stages saved by `RiskCallback`, or None if something else wrote the zip."""
        if STAGES_MEMBER not in self._members:
            return None
        with reading(f"{STAGES_MEMBER} in {self.path}"):
            saved = self._json(STAGES_MEMBER)
            if saved["format_version"] != STAGES_VERSION:
                raise Refusal(
                    f"{self.path} has stages in format {brief(saved['format_version'])}, but this "
                    f"version reads format {STAGES_VERSION}; upgrade mcp-gym"
                )
            stages = [from_plain(stage) for stage in saved["stages"]]
            for stage in stages:
                check_statistics(stage)
        return stages

    def _require(self, *names: str, among: Any) -> None:
        for name in names:
            if name not in among:
                raise Refusal(
                    f"{self.path} is damaged or not a Stable-Baselines3 model, as it has no "
                    f"{name!r}; give a zip written by model.save"
                )

    def _read(self, member: str, most: int) -> bytes:
        with zipfile.ZipFile(self.path) as file:
            return _unpack(file, member, most, f"{member} in {self.path}")

    def _json(self, member: str) -> Any:
        text = self._read(member, MAX_JSON_BYTES)
        values = sum(text.count(mark) for mark in b",[{")
        limit(f"{member} in {self.path}", values, MAX_JSON_VALUES, "values")
        return json.loads(text)


def _unpack(file: zipfile.ZipFile, member: str, most: int, what: str) -> bytes:
    info = file.getinfo(member)
    limit(what, info.file_size, most, "bytes")
    # Only with these methods, and a count, does zipfile stop inflating at the declared size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Refusal(f"{what} has an unsupported compression; zip it again with deflate")
    with file.open(info) as stream:
        return stream.read(info.file_size + 1)


def _check_weights(data: bytes, what: str) -> None:
    """Admit tensors only: ``weights_only`` alone lets a file allocate any amount of memory."""
    if torch.__version__ < "2.6":  # torch compares this as a version
        raise Untrusted(what, "torch.load, whose weights_only is unsafe until torch is 2.6")
    reader = Reader(what)
    stream = io.BytesIO(data)
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(stream) as file:
            # torch.save never compresses, so its members fit in the file.
            limit(what, sum(info.file_size for info in file.infolist()), len(data), "bytes")
            (member,) = (name for name in file.namelist() if name.lower().endswith("/data.pkl"))
            reader.read(io.BytesIO(_unpack(file, member, len(data), what)))
    else:
        for _ in range(5):  # the format before torch 1.6 opens with five pickles
            reader.read(stream)
    for name in reader.names:
        is_storage = name.module == "torch" and name.name.endswith("Storage")
        if not (is_storage or str(name) in _TENSOR_PARTS):
            raise Untrusted(what, str(name))
