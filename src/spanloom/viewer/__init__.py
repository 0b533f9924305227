"""The timeline viewer: an index, a server on loopback, and the page that it serves."""
