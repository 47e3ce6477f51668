"""The kernel SVM. Start at `fit`, which leads to `driver` for an exact one, and to `cells`."""
