"""Fitting the maps that come before a classifier: scalers, a kernel's gamma, random features."""
