"""The OpenAI-compatible HTTP layer. No JAX."""
