"""Judging a model's scores against the labels, and the choices that are made on held-out rows."""
