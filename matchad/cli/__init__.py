"""Arguments and the terminal. No torch until a command runs."""
