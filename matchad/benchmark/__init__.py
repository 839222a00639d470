"""Times the commands and their Python counterparts on simulated cohorts."""
