"""DeepMind's Flax RecurrentGemma 2B in the type that is named, decoding in one compiled loop."""

import sys
import time
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from recurrentgemma import jax as reference

from benchmarks.peer_workers.protocol import PREFILL_TOKENS, STREAMS, answer, seconds


def main() -> None:
    dtype = jnp.dtype(sys.argv[1])
    config = reference.GriffinConfig.from_preset(reference.Preset.RECURRENT_GEMMA_2B_V1, 256_000)
    model = reference.Griffin(config, dtype=dtype, param_dtype=dtype)
    one, prompt = jnp.zeros((1, 1), int), jnp.arange(PREFILL_TOKENS)[None]
    noise = (np.random.default_rng(0).standard_normal(1 << 20) / 50).astype(dtype)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), one, one))
    weights = jax.tree.map(
        lambda like: jnp.array(np.resize(noise, like.shape)).block_until_ready(), shapes
    )
    times: list[float] = []

    def stamp(_: jax.Array) -> None:
        times.append(time.perf_counter())

    @partial(jax.jit, static_argnums=(1, 2))
    def loop(weights: Any, rows: int, steps: int) -> jax.Array:
        def step(position: jax.Array, carry: Any) -> Any:
            tokens, state = carry
            logits, state = model.apply(weights, tokens, jnp.full((rows, 1), position), state)
            tokens = logits.argmax(-1)
            jax.debug.callback(stamp, tokens)
            return tokens, state

        start = jnp.zeros((rows, 1), int), model.init_cache(rows, dtype)
        return jax.lax.fori_loop(0, steps, step, start)[0]

    def decode(rows: int, steps: int) -> float:
        """Timed from the first token on. That leaves out the copies that XLA makes of weights."""
        times.clear()
        loop(weights, rows, 1 + steps).block_until_ready()
        jax.effects_barrier()
        return rows * steps / (times[-1] - times[0])

    @cache
    def reader() -> Any:
        read = partial(model.apply, return_logits=False)
        return jax.jit(read).lower(weights, prompt, prompt).compile()

    def prefill() -> float:
        read = reader()
        return PREFILL_TOKENS / seconds(
            lambda: jax.block_until_ready(read(weights, prompt, prompt))
        )

    answer(
        {"alone": lambda: decode(1, 16), "together": lambda: decode(STREAMS, 4), "prefill": prefill}
    )


if __name__ == "__main__":
    main()
