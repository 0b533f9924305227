"""Spans, marks and counters from the profiled program, into a shared-memory ring."""
