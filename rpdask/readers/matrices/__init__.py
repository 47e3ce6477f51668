"""Readers of matrices. Each gives a `MatrixFile`."""
