"""Readers of other tools' files: a stream in, batches out."""

# Part of each cached conversion's key. Raise it when a reader's rows change.
READERS_VERSION = 4
