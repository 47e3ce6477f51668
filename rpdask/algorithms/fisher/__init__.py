"""Fisher's discriminant. Start at `fit` or `kernel`; `statistics` is the pass, and `discriminant` the solver."""
