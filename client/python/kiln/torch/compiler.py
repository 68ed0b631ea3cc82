"""The back end that torch.compile calls: from Dynamo's graph to a functional ATen one, for inference."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

from kiln.torch.decompositions import DECOMPOSITIONS
from kiln.torch.executor import Executor
from kiln.torch.options import parse_options


class NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the tensors that it came from, so that training fails instead of learning nothing."""

    @staticmethod
    def forward(_context: Any, result: torch.Tensor, *_sources: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> Any:
        raise RuntimeError(
            "kiln runs only the forward pass, so there is no gradient through a model compiled with "
            'backend="kiln": train the module itself, or compile it with another back end'
        )


def tracks_gradient(node: Any) -> bool:
    return isinstance(node, Node) and getattr(node.meta.get("example_value"), "requires_grad", False)


def detach_inputs(module: GraphModule) -> None:
    """Otherwise tracing would keep, and return, all that a backward pass needs."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node in filter(tracks_gradient, inputs):
            users, detached = list(node.users), graph.call_method("detach", (node,))
            for user in users:
                user.replace_input_with(node, detached)
    module.recompile()


def refusing_backward(run: Callable[..., Any], tracked: Sequence[bool]) -> Callable[..., Any]:
    def run_and_mark(*arguments: Any) -> Any:
        sources = [each for each in arguments if getattr(each, "requires_grad", False)]
        outputs = run(*arguments)
        with torch.enable_grad():
            pairs = zip(outputs, tracked, strict=True)
            return [NoBackward.apply(out, *sources) if is_tracked else out for out, is_tracked in pairs]

    return run_and_mark


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="kiln")` names. `mode` is Inductor's, and changes nothing here."""
    chosen = parse_options(options or {})

    def compile_aten(aten_module: GraphModule, _inputs: Sequence[Any]) -> Executor:
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return Executor(aten_module, set(static), chosen)

    tracked = [tracks_gradient(node) for node in module.graph.output_node().args[0]]
    if any(tracked):
        detach_inputs(module)
    trace = aot_autograd(
        fw_compiler=compile_aten, decompositions=DECOMPOSITIONS, keep_inference_input_mutations=True
    )
    run: Callable[..., Any] = trace(module, example_inputs)
    return refusing_backward(run, tracked) if any(tracked) else run
