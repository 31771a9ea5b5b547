"""An ONNX model that is ready to run, and that can be sent to workers."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, external_data_helper, numpy_helper
from onnxruntime import InferenceSession, SessionOptions

from evaluators.policies.foreign import refuse_foreign
from evaluators.policies.function import function_facts

#: How the names of the operators that draw random numbers begin.
_RANDOM_OPERATORS = ("Random", "Multinomial", "Bernoulli")
#: The runtime raises its errors too, so it need not also log them.
_LOG_FATAL_ONLY = 4
_MOST_QUOTED_CHARACTERS = 300


@dataclass(eq=False)
class OnnxModel:
    """An ONNX model, and the session that runs it in this process.

    Attributes
    ----------
    source
        Its bytes or its path, from which a worker opens a session of its own.
    origin
        What a record says of it.
    draws
        Whether it draws random numbers, or None if its graph has not been read.
    """

    source: bytes | str | None
    origin: dict[str, Any]
    draws: bool | None = None
    providers: tuple[str, ...] = ("CPUExecutionProvider",)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    @cached_property
    def session(self) -> InferenceSession:
        options = SessionOptions()
        # The rounding of a sum depends on the number of threads, and a sample must not.
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_FATAL_ONLY
        return InferenceSession(self.source, options, list(self.providers))


def from_session(session: InferenceSession) -> OnnxModel:
    """The user's session, as it is. Its file may have changed since, so the record names none."""
    source = getattr(session, "_model_bytes", None) or getattr(session, "_model_path", None)
    model = OnnxModel(source, function_facts(session), providers=tuple(session.get_providers()))
    model.session = session
    return model


def read_model(path: Path) -> OnnxModel:
    """Read a file and its external data once, so that the hashes are of what runs."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no ONNX file at {path}; check the path")
    data = path.read_bytes()
    origin = {
        "kind": "onnx",
        "name": "an ONNX network",
        "path": str(path),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    try:
        graph = onnx.load_model_from_string(data)
        messages = list(_messages_in(graph))
        nodes = [message for message in messages if isinstance(message, NodeProto)]
        tensors = [message for message in messages if isinstance(message, TensorProto)]
        external = list(filter(external_data_helper.uses_external_data, tensors))
        if external:
            origin["external_sha256"] = _load_external_data(external, path)
            data = graph.SerializeToString()
        draws = any(node.op_type.startswith(_RANDOM_OPERATORS) for node in nodes)
        model = OnnxModel(data, origin, draws)
        model.session.get_inputs()  # open it now, so that any error names the file
    except FileNotFoundError:
        raise
    except Exception as error:  # protobuf and the runtime have many kinds of their own
        refuse_foreign(path, by_suffix=False)
        cause = " ".join(str(error).split())[:_MOST_QUOTED_CHARACTERS]
        raise ValueError(
            f"ONNX Runtime cannot load {path} ({cause}); export or copy it again, or upgrade "
            "onnxruntime. If it needs operators of its own, pass an InferenceSession in Python"
        ) from error
    _refuse_training_mode(path, nodes, tensors)
    return model


def _messages_in(message: Any) -> Iterator[object]:
    """A protobuf message and all those inside it, at any depth of subgraphs and functions."""
    yield message
    if isinstance(message, TensorProto):  # listing its fields would copy its weights
        return
    for field, value in message.ListFields():
        if field.message_type is None:  # a number or a string
            continue
        is_single = hasattr(value, "ListFields")
        children = [value] if is_single else value
        for child in children:
            yield from _messages_in(child)


def _load_external_data(tensors: list[TensorProto], path: Path) -> str:
    """Move weights that are kept in other files into their tensors, and return their SHA-256."""
    digest = hashlib.sha256()
    for tensor in tensors:
        name = external_data_helper.ExternalDataInfo(tensor).location
        if not (path.parent / name).is_file():
            raise FileNotFoundError(
                f"{path} keeps its weights in {name!r}, which is not beside it; copy that too"
            )
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
        digest.update(tensor.raw_data)
    return digest.hexdigest()


def _refuse_training_mode(path: Path, nodes: list[NodeProto], tensors: list[TensorProto]) -> None:
    constants = {tensor.name: tensor for tensor in tensors}
    for node in nodes:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        if _is_training(node, constants):
            raise ValueError(
                f"{path} was exported in training mode, which is now fixed in its {node.op_type}; "
                "call eval() on the network, and export it again"
            )


def _is_training(node: NodeProto, constants: dict[str, TensorProto]) -> bool:
    """Dropout takes its mode as a third input, and batch norm as an attribute."""
    if node.op_type == "Dropout" and len(node.input) == 3 and node.input[2] in constants:
        return bool(numpy_helper.to_array(constants[node.input[2]]))
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
