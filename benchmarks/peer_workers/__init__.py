"""Each peer runs in the oracles' environment, in a process of its own."""
