"""Exact nearest neighbours, for which a projection rules out nearly all rows."""
