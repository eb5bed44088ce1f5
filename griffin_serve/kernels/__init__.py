"""The hot operations, each as plain JAX beside its Pallas or C++ version."""
