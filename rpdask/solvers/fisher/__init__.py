"""Fisher's discriminant. Start at `fit`; `statistics` is the pass, and `discriminant` the solver."""
