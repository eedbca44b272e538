"""The span detector's head: logit = w . relu(A h_start + B h_end + b) + c."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from ltal_jax.batching.batch import Batch
from ltal_jax.models.initializers import create_uniform_initializer
from ltal_jax.ops.products import pad_to_simd_width
from ltal_jax.ops.spans import SpanScorer, get_tile_size

_INITIAL_LOGIT = -3.5  # Few spans are arguments.


class SpanHead(nn.Module):
    hidden_size: int

    @nn.compact
    def __call__(self, states: Float[Array, "slots size"], batch: Batch) -> SpanScorer:
        state_size, hidden_size, tile_size = states.shape[1], self.hidden_size, get_tile_size(batch)
        initializer = create_uniform_initializer(state_size**-0.5)
        kernels = self.param("kernels", initializer, (2, state_size, hidden_size))
        hidden_bias = self.param("hidden_bias", nn.initializers.zeros, (1, hidden_size))
        states = jnp.pad(states, ((0, -len(states) % tile_size), (0, 0)))
        states_with_ones = jnp.pad(states, ((0, 0), (0, 1)), constant_values=1)
        weights = self.param(
            "weights", create_uniform_initializer(hidden_size**-0.5), (hidden_size,)
        )
        start_kernel = pad_to_simd_width(jnp.concatenate([kernels[0], hidden_bias]))
        block_shape = -1, tile_size, start_kernel.shape[1]
        return SpanScorer(
            (states_with_ones @ start_kernel).reshape(block_shape),
            (states @ pad_to_simd_width(kernels[1])).reshape(block_shape),
            pad_to_simd_width(weights),
            self.param("bias", nn.initializers.constant(_INITIAL_LOGIT), ()),
        )
