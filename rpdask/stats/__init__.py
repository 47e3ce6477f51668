"""Statistics of rows that merge, so that blocks can be summarised apart."""
