"""How this package asks XLA to compile, without touching JAX's global settings."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# Bellman backups reduce over short axes. XLA's default hands those reductions to a library made
# for neural networks, which is several times slower on them than XLA's own loops.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, in float64 and tuned for this package. For outermost calls only."""

    @cache
    def jitted() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=_known_options())

    @wraps(function)
    def call(*args: Any) -> Any:
        with jax.enable_x64(True):
            return jitted()(*args)

    return call


@cache
def _known_options() -> dict[str, Any]:
    """XLA renames its options between releases; they change speed, never results."""
    try:
        jax.jit(lambda: (), compiler_options=CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return CPU_OPTIONS
