"""Takes PyTorch's pull request 117578 out of the installed release, in this process only.

That repair is one statement: the last of the function that runs a graph tree's warm-up on a side stream. It makes the
caller's stream wait for the side stream.
"""

import __future__

import ast
import inspect

from torch._inductor import cudagraph_trees


def undo_warmup_repair():
    module = ast.parse(inspect.getsource(cudagraph_trees))
    (function,) = (node for node in module.body if getattr(node, "name", "") == "_use_cuda_memory_pool_manager")
    repair = ast.unparse(function.body.pop())
    assert repair.endswith(".wait_stream(stream)"), f"this release ends the warm-up otherwise: {repair}"
    code = compile(ast.Module([function], []), cudagraph_trees.__file__, "exec", __future__.annotations.compiler_flag)
    exec(code, vars(cudagraph_trees))  # noqa: S102
