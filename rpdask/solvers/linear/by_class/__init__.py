"""SVMs for many classes or tags on sparse rows, each from its own few rows. `batch` has the method."""
