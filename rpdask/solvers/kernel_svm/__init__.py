"""The kernel SVM. Start at `driver`; `violators` is the pass, and `smo` solves a working set."""
