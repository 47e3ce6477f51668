"""Fisher's linear discriminant (FLD). Start at `fit`; `statistics` is the pass, and `discriminant` the solver."""
