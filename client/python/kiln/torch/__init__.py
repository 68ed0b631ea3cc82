"""The back end of `torch.compile(model, backend="kiln")`. The manual is docs/pytorch.md."""

import torch._dynamo

from kiln.torch.compiler import backend
from kiln.torch.reporting import Fallback, GraphReport, Report, report
from kiln.torch.session import disconnect

__all__ = ["Fallback", "GraphReport", "Report", "backend", "disconnect", "report"]

# An installed package is listed through its entry point, and torch refuses a second registration.
if "kiln" not in torch._dynamo.list_backends():
    torch._dynamo.register_backend(backend, name="kiln")
