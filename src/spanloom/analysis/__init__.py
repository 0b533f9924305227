"""Questions asked of a trace, each answered with tables."""
