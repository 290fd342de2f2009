"""A figure that was estimated rather than computed."""


class Estimate(float):
    """A float that carries its `standard_error` and shows it when printed."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> "Estimate":
        self = super().__new__(cls, value)
        self.standard_error = float(standard_error)
        return self

    def __repr__(self) -> str:
        return f"{float(self):.4g} ± {self.standard_error:.2g} (estimated)"


def describe(figure: float) -> str:
    """A figure to four digits, with its standard error if it has one."""
    return repr(figure) if isinstance(figure, Estimate) else f"{figure:.4g}"
