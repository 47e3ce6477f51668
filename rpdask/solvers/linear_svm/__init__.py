"""The linear SVM on a working set, with the other rows' multipliers held fixed."""
