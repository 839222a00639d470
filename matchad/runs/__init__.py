"""Train and predict as functions, and the run folder."""
