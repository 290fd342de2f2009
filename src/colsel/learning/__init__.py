"""The mathematics of the estimators."""
