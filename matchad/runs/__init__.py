"""The commands as functions, and the run folder."""
