"""Ways to run Python on a host."""
