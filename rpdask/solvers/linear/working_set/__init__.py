"""Solving a problem on its active rows alone, in one task."""
