"""The linear SVM and logistic regression. Start at `driver`."""
