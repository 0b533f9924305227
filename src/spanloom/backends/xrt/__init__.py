"""The `xrt` item: AMD's runtime traces the program, and its files are brought in as they come."""
