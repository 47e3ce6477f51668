"""Judging a model's scores against the labels: metrics, and calibrated probabilities."""
