"""Measuring what a projection would cost the discriminant: held-out errors, and the covariance's spectrum."""
