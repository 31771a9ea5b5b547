"""What can be known of a module's code without running it."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from evaluators.policies.introspection import has_parameter

#: The names under which dropout and batch norm take their mode.
_MODE_ARGUMENTS = ("train", "training")


def takes_deterministic(module: nn.Module) -> bool:
    """Whether its ``forward`` has a parameter ``deterministic``."""
    forward = getattr(module, "forward", module)  # TorchScript may have none
    return has_parameter(forward, "deterministic")


def refuse_fixed_training(module: nn.Module) -> None:
    """Tracing and exporting fix the mode of dropout and batch norm, whatever is set later."""
    operator = next(_operators_in_training(module), None)
    if operator is not None:
        raise ValueError(
            "the module was traced or exported in training mode, which is now fixed in its "
            f"{operator}; call eval() on the original, and trace or export it again"
        )


def _operators_in_training(module: nn.Module) -> Iterator[str]:
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "inlined_graph"):
        yield from _in_torchscript(module.inlined_graph)  # which takes in its children
        return
    if isinstance(module, torch.fx.GraphModule):
        yield from _in_exported(module.graph)
    for child in module.children():
        yield from _operators_in_training(child)


def _in_torchscript(graph: torch.Graph) -> Iterator[str]:
    for node in graph.nodes():
        if node.kind().startswith("aten::") and _depends_on_mode(node.kind()):
            constants = [value.toIValue() for value in node.inputs()]
            if _is_training(torch._C.parse_schema(node.schema()), constants):
                yield node.kind()


def _in_exported(graph: torch.fx.Graph) -> Iterator[str]:
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema and _depends_on_mode(schema.name) and _is_training(schema, node.args):
            yield schema.name


def _depends_on_mode(operator: str) -> bool:
    return "dropout" in operator or "batch_norm" in operator


def _is_training(schema: torch.FunctionSchema, values: Iterable[object]) -> bool:
    names = [argument.name for argument in schema.arguments]
    given = dict(zip(names, values, strict=False))
    if given.get("p") == 0:  # dropout that drops nothing
        return False
    return any(given.get(name) is True for name in _MODE_ARGUMENTS)


def is_stock(module: nn.Module, libraries: tuple[str, ...], *others: object) -> bool:
    """Whether all its layers, and ``others``, are these libraries' own, unpatched and unhooked."""
    layers = list(module.modules())
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers):
        return False
    return all(
        type(part).__module__.startswith(libraries) and not _has_patched_method(part)
        for part in (*layers, *others)
    )


def _has_patched_method(instance: object) -> bool:
    """Whether one of its own attributes hides a method of its class."""
    return any(callable(getattr(type(instance), name, None)) for name in vars(instance))
