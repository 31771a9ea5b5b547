"""An ONNX model that is ready to run, and that can be sent to workers."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import external_data_helper, numpy_helper

from evaluators.policies.base import function_name
from evaluators.policies.foreign import refuse_foreign

_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
_FATAL_ONLY = 4  # its errors are raised too, and need not also be logged


@dataclass(eq=False)
class Model:
    """``source`` is its bytes or its path. ``draws`` is None if its graph has not been read."""

    source: bytes | str | None
    origin: dict[str, Any]
    draws: bool | None = None
    providers: tuple[str, ...] = ("CPUExecutionProvider",)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens a session of its own."""
        return {name: value for name, value in vars(self).items() if name != "session"}

    @cached_property
    def session(self) -> Any:
        """Sums depend on the number of threads, and a sample must not."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        return onnxruntime.InferenceSession(self.source, options, list(self.providers))


def of_session(session: Any) -> Model:
    """The user's session, as it is. Its file may have changed since, so the record names none."""
    source = getattr(session, "_model_bytes", None) or getattr(session, "_model_path", None)
    origin = {"kind": "function", "name": function_name(session)}
    model = Model(source, origin, providers=tuple(session.get_providers()))
    model.session = session
    return model


def read_model(path: Path) -> Model:
    """Read a file and its external data once, so that the hashes are of what runs."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no ONNX file at {path}; check the path")
    data = path.read_bytes()
    origin: dict[str, Any] = {"kind": "onnx", "name": "an ONNX network"}
    origin |= {"path": str(path), "sha256": hashlib.sha256(data).hexdigest()}
    try:
        graph = onnx.load_model_from_string(data)
        parts = list(_parts(graph))
        if weights := _external_data(parts, path):
            origin["external_sha256"] = weights
            data = graph.SerializeToString()
        nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
        model = Model(data, origin, any(n.op_type.startswith(_RANDOM_OPERATORS) for n in nodes))
        model.session.get_inputs()
    except FileNotFoundError:
        raise
    except Exception as error:  # protobuf and the runtime have many kinds of their own
        refuse_foreign(path, by_suffix=False)
        cause = " ".join(str(error).split())[:300]
        raise ValueError(
            f"ONNX Runtime cannot load {path} ({cause}); export or copy it again, or upgrade "
            "onnxruntime. If it needs operators of its own, pass an InferenceSession in Python"
        ) from error
    _refuse_training(path, nodes, parts)
    return model


def _parts(message: Any) -> Iterator[Any]:
    """Every node and tensor, at any depth of subgraphs and functions."""
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(item)


def _external_data(parts: list[Any], path: Path) -> str | None:
    """Bring in the weights that are kept in other files, and return their SHA-256."""
    tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
    external = list(filter(external_data_helper.uses_external_data, tensors))
    digest = hashlib.sha256()
    for tensor in external:
        name = external_data_helper.ExternalDataInfo(tensor).location
        if not (path.parent / name).is_file():
            raise FileNotFoundError(
                f"{path} keeps its weights in {name!r}, which is not beside it; copy that too"
            )
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
        digest.update(tensor.raw_data)
    return digest.hexdigest() if external else None


def _refuse_training(path: Path, nodes: list[Any], parts: list[Any]) -> None:
    constants = {part.name: part for part in parts if isinstance(part, onnx.TensorProto)}
    for node in nodes:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        is_training = any(item.name == "training_mode" and item.i for item in node.attribute)
        if node.op_type == "Dropout" and len(node.input) == 3 and node.input[2] in constants:
            is_training = bool(numpy_helper.to_array(constants[node.input[2]]))
        if is_training:
            raise ValueError(
                f"{path} was exported in training mode, which is now fixed in its {node.op_type}; "
                "call eval() on the network, and export it again"
            )
