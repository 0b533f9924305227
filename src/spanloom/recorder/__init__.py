"""Run a program, and drain its rings into a trace."""
