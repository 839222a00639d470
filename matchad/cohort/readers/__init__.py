"""One module per kind of file, each ending in a ``Table``."""
