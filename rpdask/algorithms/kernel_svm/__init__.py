"""The kernel SVM. Start at `fit`; `loop` has the rounds, `violators` the pass, and `smo` solves a working set."""
