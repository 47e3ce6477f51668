"""Readers of tables. Each gives a `Frame`."""
