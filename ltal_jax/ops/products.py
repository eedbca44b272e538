"""Matrix products, in the forms for which XLA's CPU code is fast."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ltal_jax.ops.barriers import optimization_barrier
from ltal_jax.ops.mode import is_batched

Inputs = Float[Array, "slots size"]
Kernel = Float[Array, "size outputs"]
Outputs = Float[Array, "slots outputs"]

SIMD_WIDTH = 8
_MAX_UNROLLED_ROWS = 32


def pad_to_simd_width(values: Array) -> Array:
    """Appends zeros along the last axis, so that it fills whole vector registers."""
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % SIMD_WIDTH)])


def multiply_in_float32(left: Array, right: Array) -> Array:
    """An accelerator's default is coarser. On a CPU, an explicit precision selects slow code."""
    return jax.lax.platform_dependent(
        left, right, cpu=jnp.matmul, default=functools.partial(jnp.matmul, precision="highest")
    )


def multiply_small(inputs: Inputs, kernel: Kernel) -> Outputs:
    """For a kernel with few rows, a sum of outer products is twice as fast as `@` on a CPU."""
    if is_batched() or len(kernel) > _MAX_UNROLLED_ROWS:
        return inputs @ kernel
    terms = (inputs[:, index, None] * kernel[index] for index in range(len(kernel)))
    return optimization_barrier(functools.reduce(jnp.add, terms))


def multiply_transposed(outputs: Outputs, inputs: Inputs) -> Float[Array, "outputs size"]:
    """With few outputs, a product is far slower if the transposition is fused into it."""
    return optimization_barrier(optimization_barrier(outputs.T) @ optimization_barrier(inputs))


@jax.custom_vjp
def multiply_narrow(inputs: Inputs, kernel: Kernel) -> Outputs:
    """For a kernel with few outputs. From half a vector register, padding them saves time."""
    output_count = kernel.shape[1]
    if is_batched() or output_count <= SIMD_WIDTH // 2:
        return optimization_barrier(inputs @ kernel)
    padded = inputs @ optimization_barrier(pad_to_simd_width(kernel))
    return optimization_barrier(padded.ravel()).reshape(padded.shape)[:, :output_count]


def _run_backward(residuals: tuple[Inputs, Kernel], d_outputs: Outputs) -> tuple[Inputs, Kernel]:
    inputs, kernel = residuals
    return d_outputs @ optimization_barrier(kernel.T), multiply_transposed(d_outputs, inputs).T


multiply_narrow.defvjp(lambda *operands: (multiply_narrow(*operands), operands), _run_backward)
