"""The tables, their batches, notices and errors: what every other package shares."""
