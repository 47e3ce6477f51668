"""Block in, block out: the row-wise maps."""
