"""Tables into plots. No torch."""
