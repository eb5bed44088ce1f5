"""Continuous batching: the scheduler plans, the runner computes, the engine joins them."""
