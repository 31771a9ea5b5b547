"""Recognising saved files that we do not load, to tell the user how to pass the policy in them.

Only a file's first bytes and the names in it are read, so none of its code can run.
"""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

_OPENING_BYTES = 256
#: Of the ``data`` member of a zip, so that a small file cannot inflate to fill the memory.
_MOST_FIELD_BYTES = 2**26
_ZIP_MAGIC = b"PK"
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # protocols 2 to 5
#: How d3rlpy's pickle begins: as a dict whose first key is "torch".
_D3RLPY_MAGIC = b"}\x94(\x8c\x05torch\x94"
_THEN_PASS = "On the command line, do that in a Python file, and give --policy FILE.py:NAME"


class Format(NamedTuple):
    """A kind of file, in the words of an error."""

    name: str
    remedy: str


def _loaded_by(name: str, steps: str) -> Format:
    return Format(name, f"in Python, {steps}. {_THEN_PASS}")


_SBX = _loaded_by(
    "an SBX (Stable-Baselines Jax) model",
    "load it with its algorithm, as in sbx.SAC.load(path), and pass the model",
)
_SB2 = _loaded_by(
    "a model of Stable-Baselines 2, for TensorFlow",
    "load it with stable_baselines, and pass evaluators.batched(lambda x: model.predict(x)[0])",
)
_D3RLPY = _loaded_by("a d3rlpy model", "pass d3rlpy.load_learnable(path)")
_TORCH = _loaded_by(
    "a PyTorch checkpoint",
    "build the network, give it these weights with load_state_dict, and pass the module",
)
_SCRIPT = _loaded_by("a TorchScript module, which is code", "pass torch.jit.load(path)")
_EXPORTED = _loaded_by("a torch.export program, which is code", "pass torch.export.load(path)")
_RLLIB = _loaded_by(
    "an RLlib checkpoint",
    "restore it with RLModule.from_checkpoint or Policy.from_checkpoint, and pass a function that "
    "calls it, marked with evaluators.batched",
)
_KERAS = _loaded_by("a Keras model", "pass keras.models.load_model(path)")
_HDF5 = _loaded_by(
    "an HDF5 file, as Keras writes", "load it with keras.models.load_model, and pass the model"
)
_CALL_IT = "and pass a function that calls it, marked with evaluators.batched"
_SAVED_MODEL = _loaded_by("a TensorFlow SavedModel", f"use tf.saved_model.load, {_CALL_IT}")
_LITE = _loaded_by("a TensorFlow Lite model", f"open it in an Interpreter, {_CALL_IT}")
_FLAX = _loaded_by("a Flax or Orbax checkpoint", f"restore the network, {_CALL_IT}")
_SAFETENSORS = _loaded_by(
    "a safetensors file, which holds only weights",
    "build the network, load the weights into it, and pass the module",
)
_ARRAYS = _loaded_by("an archive of numpy arrays", f"build the policy from them, {_CALL_IT}")
_PICKLE = _loaded_by(
    "a pickle, which can run code", "load it if you trust its author, and pass the policy in it"
)
_SOURCE = Format("Python code", "name the policy in it, as in --policy FILE.py:NAME")
_ONNX = Format("an ONNX file", "pass its path itself as the policy")
_POINTER = Format("a Git LFS pointer", "fetch the file itself with git lfs pull")

#: By the name of a file in a folder or a zip. The first that is there decides.
_BY_MEMBER = {
    "rllib_checkpoint.json": _RLLIB,
    "algorithm_state.pkl": _RLLIB,
    "policy_state.pkl": _RLLIB,
    "class_and_ctor_args.pkl": _RLLIB,
    "saved_model.pb": _SAVED_MODEL,
    "_CHECKPOINT_METADATA": _FLAX,
    "model.weights.h5": _KERAS,
    "parameter_list": _SB2,
    "archive_format": _EXPORTED,
    "serialized_exported_program.json": _EXPORTED,
    "constants.pkl": _SCRIPT,
    "data.pkl": _TORCH,
}
#: By an offset into the file, and the bytes there.
_BY_MAGIC = {
    (0, b"version https://git-lfs"): _POINTER,
    (0, b"\x89HDF"): _HDF5,
    (0, b"\x80\x02\x8a\x0al\xfc\x9cF"): _TORCH,  # the format before torch 1.6
    (4, b"TFL3"): _LITE,
    (8, b'{"'): _SAFETENSORS,
}
_BY_SUFFIX = {
    ".pt": _TORCH,
    ".pth": _TORCH,
    ".ckpt": _TORCH,
    ".msgpack": _FLAX,
    ".flax": _FLAX,
    ".d3": _D3RLPY,
    ".pb": _SAVED_MODEL,
    ".py": _SOURCE,
    ".onnx": _ONNX,
}


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def refuse_foreign(path: Path, *, by_suffix: bool = True) -> None:
    """Raise if this is a file or folder of a known kind other than an SB3 model.

    Without ``by_suffix``, only its contents count.
    """
    found = None
    if path.is_dir() and not any(path.glob("*.zip")):
        found = _by_members({item.name for item in path.iterdir()})
    elif path.is_file():
        found = _of_file(path, by_suffix=by_suffix)
    if found is not None:
        raise ValueError(f"{path} is {found.name}, and is not loaded here; {found.remedy}")


def _of_file(path: Path, *, by_suffix: bool) -> Format | None:
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    if not opening:
        return None
    # Contents come first, since SB3 saves its zip under any suffix.
    if opening.startswith(_ZIP_MAGIC):
        return _of_zip(path)
    for (offset, magic), found in _BY_MAGIC.items():
        if opening.startswith(magic, offset):
            return found
    if opening.startswith(_PICKLE_MAGICS):
        if _D3RLPY_MAGIC in opening:
            return _D3RLPY
        return _BY_MEMBER.get(path.name, _PICKLE)
    return _BY_SUFFIX.get(path.suffix.lower()) if by_suffix else None


def _of_zip(path: Path) -> Format | None:
    """None for an SB3 model and for a damaged zip, both of which are left to SB3's reader."""
    try:
        with zipfile.ZipFile(path) as file:
            members = file.namelist()
            # A model that is cut short may end with one of the torch zips that it holds.
            is_whole = any(info.header_offset == 0 for info in file.infolist())
            if "policy.pth" in members or not is_whole:
                return None
            if "data" in members and _names_sbx(file):
                return _SBX
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        return None
    if all(name.endswith(".npy") for name in members):
        return _ARRAYS
    return _by_members({name.rpartition("/")[2] for name in members})


def _names_sbx(file: zipfile.ZipFile) -> bool:
    # Only with these methods does zipfile stop inflating at the size asked for.
    if file.getinfo("data").compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return False
    with file.open("data") as stream:
        fields = stream.read(_MOST_FIELD_BYTES)
    return b'"sbx.' in fields or b"'sbx." in fields


def _by_members(names: set[str]) -> Format | None:
    for name, found in _BY_MEMBER.items():
        if name in names:
            return found
    return None
