"""Counting a function's work by tracing it. A compiler's own count misses loops."""

import math
from collections.abc import Callable
from typing import Any

import jax


def multiply_adds(function: Callable[..., Any], *arguments: Any) -> int:
    """In matrix products and convolutions. The arguments may be abstract."""
    return _count(jax.make_jaxpr(function)(*arguments))


def _count(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += equation.outvars[0].aval.size * terms
        elif equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            channels = kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
            total += equation.outvars[0].aval.size * kernel.size // channels
        inner = [value for value in equation.params.values() if hasattr(value, "eqns")]
        total += equation.params.get("length", 1) * sum(map(_count, inner))
    return total
