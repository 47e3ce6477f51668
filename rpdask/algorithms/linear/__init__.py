"""The linear SVM. Start at `fit`; `loop` has the rounds, `violators` the pass, and the rest solve a working set."""
