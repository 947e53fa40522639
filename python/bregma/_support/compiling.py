"""Keeping `torch.compile` out of code that it would misread."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def untraced(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function run as it is, between two compiled graphs.

    The compiler would otherwise turn its NumPy calls into PyTorch's, which fail or round otherwise.
    """
    hidden: list[Callable[Arguments, Result]] = []

    @functools.wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:  # the compiler, which is slow to import
            return function(*args, **kwargs)
        if not hidden:
            hidden.append(sys.modules["torch"].compiler.disable(function))
        return hidden[0](*args, **kwargs)

    return run
