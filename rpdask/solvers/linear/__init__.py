"""The linear SVM and logistic regression. `problem` states what is minimised, and `driver` has the loop."""
