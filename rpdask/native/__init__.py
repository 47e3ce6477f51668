"""Compile options, vector primitives and counter-based random numbers."""
