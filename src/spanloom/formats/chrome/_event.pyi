PADDING: int
NESTING: int
KEYS: list[bytes]
