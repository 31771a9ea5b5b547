"""An SB3 model zip: its fields, its weights, and the stages that `RiskCallback` adds to it."""

import base64
import io
import json
import zipfile
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch

from evaluators.policies.stages import Stage, from_plain
from evaluators.sb3.saved.preprocessing import check_statistics
from evaluators.sb3.saved.refusals import MIB, Refusal, Untrusted, check_limit, one_line, reading
from evaluators.sb3.saved.unpickling import InertUnpickler, Name
from evaluators.sb3.saved.values import Build, Builder, unpickle

STAGES_MEMBER = "mcp_gym_stages.json"
STAGES_VERSION = 1

MAX_JSON_BYTES = 256 * MIB
MAX_JSON_VALUES = 5_000_000
MAX_WEIGHT_BYTES = 2048 * MIB

_FIELDS_MEMBER = "data"
_WEIGHTS_MEMBER = "policy.pth"
_REQUIRED_FIELDS = ("policy_class", "observation_space", "action_space")
_PICKLED = ":serialized:"  # the key under which SB3 stores a field that JSON cannot hold
_TENSOR_PARTS = {"collections.OrderedDict", "torch._utils._rebuild_tensor_v2"}
_ZIP_SIGNATURE = b"PK\x03\x04"
_PICKLES_IN_OLD_WEIGHTS = 5  # before torch 1.6, a file opened with these and was no zip


class Archive:
    """A model zip. Its *fields* are the model's attributes, decoded only when asked for."""

    def __init__(self, path: Path, trust: bool) -> None:
        self.path = path
        self.trust = trust
        with reading(path, "give a zip written by model.save"), zipfile.ZipFile(path) as file:
            self._members = set(file.namelist())
        self._require((_FIELDS_MEMBER, _WEIGHTS_MEMBER), among=self._members)
        with reading(path):
            self._fields = dict(self._read_json(_FIELDS_MEMBER))
        self._require(_REQUIRED_FIELDS, among=self._fields)

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    @property
    def is_off_policy(self) -> bool:
        return "buffer_size" in self

    def is_set(self, key: str) -> bool:
        """Whether a field is there and is not None, which is known without decoding it."""
        return self._fields.get(key) is not None

    def field(self, key: str, build: Build = Builder.build) -> Any:
        """The value of a field, or None. ``build`` is given the description of a pickled one."""
        value = self._fields.get(key)
        if not (isinstance(value, dict) and _PICKLED in value):
            return value
        what = f"the {key} in {self.path}"
        with reading(what):
            return unpickle(base64.b64decode(value[_PICKLED]), what, self.trust, build)

    def weights(self) -> tuple[dict[str, torch.Tensor], int]:
        """The policy's state dict, and the size in bytes of the file that held it."""
        what = f"{_WEIGHTS_MEMBER} in {self.path}"
        with reading(what):
            data = self._read(_WEIGHTS_MEMBER, MAX_WEIGHT_BYTES)
            if not self.trust:
                _require_only_tensors(data, what)
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            return dict(state), len(data)

    def stages(self) -> list[Stage] | None:
        """The stages saved by `RiskCallback`, or None if something else wrote the zip."""
        if STAGES_MEMBER not in self._members:
            return None
        with reading(f"{STAGES_MEMBER} in {self.path}"):
            saved = self._read_json(STAGES_MEMBER)
            version = saved["format_version"]
            if version != STAGES_VERSION:
                raise Refusal(
                    f"{self.path} has stages in format {one_line(version)}, but this version "
                    f"reads format {STAGES_VERSION}; upgrade mcp-gym"
                )
            stages = [from_plain(stage) for stage in saved["stages"]]
            for stage in stages:
                check_statistics(stage)
        return stages

    def _require(self, names: tuple[str, ...], among: Container[str]) -> None:
        for name in names:
            if name not in among:
                raise Refusal(
                    f"{self.path} is damaged or not a Stable-Baselines3 model, as it has no "
                    f"{name!r}; give a zip written by model.save"
                )

    def _read(self, member: str, most: int) -> bytes:
        with zipfile.ZipFile(self.path) as file:
            return _unpack(file, member, most, f"{member} in {self.path}")

    def _read_json(self, member: str) -> Any:
        text = self._read(member, MAX_JSON_BYTES)
        # Every value follows one of these marks, and takes far more memory than its text.
        values = sum(text.count(mark) for mark in (b",", b"[", b"{"))
        check_limit(f"{member} in {self.path}", values, MAX_JSON_VALUES, "values")
        return json.loads(text)


def _unpack(file: zipfile.ZipFile, member: str, most: int, what: str) -> bytes:
    info = file.getinfo(member)
    check_limit(what, info.file_size, most, "bytes")
    # Only with these methods, and a count, does zipfile stop inflating at the declared size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Refusal(f"{what} has an unsupported compression; zip it again with deflate")
    with file.open(info) as stream:
        return stream.read(info.file_size + 1)


def _require_only_tensors(data: bytes, what: str) -> None:
    """``weights_only`` alone admits calls with which a file can allocate any amount of memory."""
    if torch.__version__ < "2.6":  # torch compares this as a version
        raise Untrusted(what, "torch.load, whose weights_only is unsafe until torch is 2.6")
    for name in _names_in_weights(data, what):
        is_storage = name.module == "torch" and name.name.endswith("Storage")
        if not (is_storage or str(name) in _TENSOR_PARTS):
            raise Untrusted(what, str(name))


def _names_in_weights(data: bytes, what: str) -> set[Name]:
    """Every class and function that loading a file of ``torch.save`` would import."""
    unpickler = InertUnpickler(what)
    stream = io.BytesIO(data)
    if not data.startswith(_ZIP_SIGNATURE):
        for _ in range(_PICKLES_IN_OLD_WEIGHTS):
            unpickler.describe(stream)
        return unpickler.names
    with zipfile.ZipFile(stream) as file:
        # torch.save never compresses, so its members fit in the file.
        unpacked_size = sum(info.file_size for info in file.infolist())
        check_limit(what, unpacked_size, len(data), "bytes")
        # There must be exactly one, or torch might load another than the one that is checked.
        (member,) = (name for name in file.namelist() if name.lower().endswith("/data.pkl"))
        unpickler.describe(io.BytesIO(_unpack(file, member, len(data), what)))
    return unpickler.names
