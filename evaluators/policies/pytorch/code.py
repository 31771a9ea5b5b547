"""What can be known of a module's code without running it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

_MODE_ARGUMENTS = ("train", "training")


def refuse_fixed_training(module: torch.nn.Module) -> None:
    """Tracing and exporting fix the mode of dropout and batch norm, whatever is set later."""
    operator = next(_fixed_in_training(module), None)
    if operator is not None:
        raise ValueError(
            "the module was traced or exported in training mode, which is now fixed in its "
            f"{operator}; call eval() on the original, and trace or export it again"
        )


def _fixed_in_training(module: Any) -> Iterator[str]:
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "inlined_graph"):
        graph = module.inlined_graph  # its nodes live only as long as it does
        for node in graph.nodes():
            if node.kind().startswith("aten::") and _depends_on_mode(node.kind()):
                constants = [value.toIValue() for value in node.inputs()]
                if _is_training(torch._C.parse_schema(node.schema()), constants):
                    yield node.kind()
        return
    if isinstance(module, torch.fx.GraphModule):
        for node in module.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            if schema and _depends_on_mode(schema.name) and _is_training(schema, node.args):
                yield schema.name
    for child in module.children():
        yield from _fixed_in_training(child)


def _depends_on_mode(operator: str) -> bool:
    return "dropout" in operator or "batch_norm" in operator


def _is_training(schema: Any, values: Iterable[object]) -> bool:
    given = {
        argument.name: value for argument, value in zip(schema.arguments, values, strict=False)
    }
    return given.get("p") != 0 and any(given.get(name) is True for name in _MODE_ARGUMENTS)


def is_stock(module: torch.nn.Module, libraries: tuple[str, ...], *others: object) -> bool:
    """Whether all its layers, and ``others``, are these libraries' own, unchanged and unhooked."""
    layers = list(module.modules())
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers):
        return False
    return all(
        type(part).__module__.startswith(libraries)
        and not any(callable(getattr(type(part), name, None)) for name in vars(part))
        for part in (*layers, *others)
    )
