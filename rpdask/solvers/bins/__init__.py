"""Fitting `RandomBins`: its fields, the search for crosses, and the buckets that rows fill."""
