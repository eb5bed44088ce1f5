"""The recurrent block: a short causal convolution, then the RG-LRU (arXiv 2402.19427)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float32

from griffin_serve.config import ModelConfig
from griffin_serve.kernels.ordering import after
from griffin_serve.kernels.planes import Planes
from griffin_serve.kernels.scan import scan
from griffin_serve.model.chunk import Chunk
from griffin_serve.model.layers import Linear, SummedLinear, parameter, project
from griffin_serve.model.state import Recurrence

DECAY_POWER = 8.0  # The paper's c.

Steps = Float32[Array, "rows time channels"]
Carry = Float32[Array, "rows channels"]
Tail = Float32[Array, "rows conv_width-1 channels"]


class CausalConv(nnx.Module):
    """A depthwise convolution whose last tap is on the current token."""

    def __init__(self, config: ModelConfig) -> None:
        self.taps = parameter(config.conv_width, config.rnn_width)
        self.bias = parameter(config.rnn_width)

    def __call__(self, x: Steps, tail: Tail, chunk: Chunk) -> tuple[Steps, Tail]:
        history = jnp.concatenate([tail, x], axis=1)
        y = self.bias[...]
        for age, tap in enumerate(self.taps[...]):
            y = y + tap * history[:, age : age + x.shape[1]]
        last_real = chunk.lengths[:, None] + jnp.arange(tail.shape[1])
        return y, jnp.take_along_axis(history, last_real[:, :, None], axis=1, mode="clip")


class RGLRU(nnx.Module):
    """h = a h + sqrt(1 - |a|²) i x, where log |a| = -c r softplus(decay), and r and i are gates.

    In the complex form, the CG-LRU, a also turns by r * angle, and the second half of the
    channels holds the imaginary parts of the first.
    """

    def __init__(self, config: ModelConfig) -> None:
        self.planes = config.lru_planes
        units = config.rnn_width // self.planes
        self.recurrence_gate = Linear(config.rnn_width, units, blocks=config.gate_blocks)
        self.input_gate = Linear(config.rnn_width, units, blocks=config.gate_blocks)
        self.decay = parameter(units)
        self.angle = parameter(units) if config.complex_lru else None

    def __call__(self, x: Steps, hidden: Carry, chunk: Chunk) -> tuple[Steps, Carry]:
        r, i = map(jax.nn.sigmoid, project(x, chunk.live, self.recurrence_gate, self.input_gate))
        log_a = -DECAY_POWER * r * jax.nn.softplus(self.decay[...])
        # The first token has no past to share the state with, so it enters at full size.
        is_first = chunk.positions[:, :, None] == 0
        share = jnp.where(is_first, 1.0, jnp.sqrt(-jnp.expm1(2 * log_a)))
        live = chunk.live[:, :, None]
        modulus = jnp.where(live, jnp.exp(log_a), 1.0)
        decay: Planes = (modulus,)
        if self.angle is not None:
            turn = jnp.where(live, r * self.angle[...], 0.0)
            decay = (modulus * jnp.cos(turn), modulus * jnp.sin(turn))
        drive = tuple(jnp.where(live, share * i * part, 0.0) for part in self._split(x))
        states, final = scan(decay, drive, self._split(hidden), chunk.kernels.scan)
        return jnp.concatenate(states, axis=-1), jnp.concatenate(final, axis=-1)

    def _split(self, channels: Float32[Array, "... channels"]) -> Planes:
        return tuple(jnp.split(channels, self.planes, axis=-1))


class RecurrentBlock(nnx.Module):
    def __init__(self, config: ModelConfig) -> None:
        self.input = Linear(config.width, config.rnn_width)
        self.gate = Linear(config.width, config.rnn_width)
        self.conv = CausalConv(config)
        self.lru = RGLRU(config)
        self.output = SummedLinear(config.rnn_width, config)

    def __call__(self, x: Steps, state: Recurrence, chunk: Chunk) -> tuple[Steps, Recurrence]:
        resumes = chunk.starts > 0
        hidden = jnp.where(resumes[:, None], state.hidden[chunk.slots], 0.0)
        tail = jnp.where(resumes[:, None, None], state.conv_tail[chunk.slots], 0.0)

        y, gate = project(x, chunk.live, self.input, self.gate)
        y, tail = self.conv(y, tail, chunk)
        y, hidden = self.lru(y, hidden, chunk)
        y = self.output(y * jax.nn.gelu(gate), chunk.live)

        slots = after(y, chunk.slots)
        return y, Recurrence(
            hidden=state.hidden.at[slots].set(hidden, mode="drop"),
            conv_tail=state.conv_tail.at[slots].set(tail, mode="drop"),
        )
