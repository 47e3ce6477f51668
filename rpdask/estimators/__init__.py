"""The estimators: scikit-learn classes around loops of passes."""
