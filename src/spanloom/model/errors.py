"""The errors that users see, each as one line that names the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class SpanloomError(Exception):
    """Bad input or a failure whose message is meant for the user."""


class TraceError(SpanloomError):
    """A trace cannot be read or written."""


class NotATraceError(TraceError):
    """A file is something else."""


class LimitError(TraceError):
    """A file is past a limit. Whoever knows its name adds that."""


class SettingsError(SpanloomError):
    """A setting, an item or a job file is not valid."""


class RemoteError(SpanloomError):
    """Another machine cannot be reached, or refuses."""


class QueryError(SpanloomError):
    """A SQL query failed."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Turn the operating system's errors into a `TraceError` about `subject`."""
    try:
        yield
    except LimitError as error:
        raise TraceError(f"{subject}: {error}") from error
    except OSError as error:
        raise TraceError(f"{subject}: {error.strerror or error}") from error
