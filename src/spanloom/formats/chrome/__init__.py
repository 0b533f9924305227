"""The Chrome trace event format, as PyTorch, Ascend, JAX and many others write it."""
