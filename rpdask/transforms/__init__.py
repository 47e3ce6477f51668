"""The steps of a model: each maps a block of rows to another."""
