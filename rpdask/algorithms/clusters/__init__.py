"""k-means: on a compressed sample first, and then on all rows."""
