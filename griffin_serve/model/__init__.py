"""The Flax layers, the block stack, per-request state and presets."""
