"""DeepMind's Flax RecurrentGemma 2B in bfloat16, decoding inside one compiled loop."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from recurrentgemma import jax as reference

from benchmarks.peer_workers.protocol import PREFILL_TOKENS, STREAMS, answer, seconds


def main() -> None:
    config = reference.GriffinConfig.from_preset(reference.Preset.RECURRENT_GEMMA_2B_V1, 256_000)
    model = reference.Griffin(config, dtype=jnp.bfloat16, param_dtype=jnp.bfloat16)
    one = jnp.zeros((1, 1), int)
    noise = (np.random.default_rng(0).standard_normal(1 << 20) / 50).astype(jnp.bfloat16)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), one, one))
    weights = jax.tree.map(lambda like: jnp.asarray(np.resize(noise, like.shape)), shapes)

    @partial(jax.jit, static_argnums=1)
    def loop(weights: Any, rows: int, steps: int) -> jax.Array:
        def step(position: jax.Array, carry: Any) -> Any:
            tokens, cache = carry
            logits, cache = model.apply(weights, tokens, jnp.full((rows, 1), position), cache)
            return logits.argmax(-1), cache

        start = jnp.zeros((rows, 1), int), model.init_cache(rows, jnp.bfloat16)
        return jax.lax.fori_loop(0, steps, step, start)[0]

    @jax.jit
    def read(weights: Any, tokens: jax.Array) -> Any:
        return model.apply(weights, tokens, tokens, return_logits=False)

    def decode(rows: int, steps: int) -> float:
        """What the loop does before its first step is left out, which favours the peer."""
        short = seconds(lambda: loop(weights, rows, 1).block_until_ready())
        long = seconds(lambda: loop(weights, rows, 1 + steps).block_until_ready())
        return rows * steps / (long - short)

    prompt = jnp.arange(PREFILL_TOKENS)[None]
    prefill = read.lower(weights, prompt).compile()
    for rows in (1, STREAMS):
        loop(weights, rows, 0).block_until_ready()
    answer(
        {
            "alone": lambda: decode(1, 24),
            "together": lambda: decode(STREAMS, 4),
            "prefill": lambda: (
                PREFILL_TOKENS / seconds(lambda: jax.block_until_ready(prefill(weights, prompt)))
            ),
        }
    )


if __name__ == "__main__":
    main()
