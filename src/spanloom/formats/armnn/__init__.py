"""Arm NN: its profiling stream, live or from a file, and its built-in profiler's JSON."""
