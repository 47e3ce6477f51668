"""The algorithms, each a loop of passes. Workers import these, so they do without scikit-learn."""
