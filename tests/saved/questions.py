"""What is asked of a saved object. Pickles name `gaussian_pair`, so this module must not move."""

import numpy as np
from scipy import sparse

POINTS = np.sin(np.arange(20.0)).reshape(5, 4)


def gaussian_pair(x, y):
    return np.exp(-np.sum((x - y) ** 2) / 4)


def ask(x, question):
    """The value of the expression `question` about `x`, as an array of numbers or of text."""
    value = eval(question, {"x": x, "np": np, "POINTS": POINTS})
    if hasattr(value, "standard_error"):
        value = [value, value.standard_error]
    if sparse.issparse(value):
        value = value.toarray()
    answer = np.asarray(value)
    if answer.dtype.kind in "biufc":
        return answer
    return np.array([str(item) for item in answer.ravel()])
