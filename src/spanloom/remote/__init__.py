"""Move a job out to another machine, and its journal back."""
