"""A person's repeat visits: their names, order and times, and what holds for all of them."""
