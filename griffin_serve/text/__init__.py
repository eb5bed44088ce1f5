"""Tokenizers, chat templates, incremental decoding and stop strings. No JAX."""
