"""Data sets as row blocks, and passes over them. The engine knows no algorithm."""
