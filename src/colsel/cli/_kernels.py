"""The options that turn a table of points into a kernel matrix."""

from dataclasses import dataclass
from typing import Any

import click

from colsel._base.errors import InputError
from colsel.cli._options import notes, option_group


@dataclass(frozen=True)
class KernelOptions:
    """The kernel's name and parameters, and whether to standardize the points first."""

    kernel: str | None = None
    gamma: float | str | None = None
    length_scale: Any = None
    nu: float | None = None
    degree: int | None = None
    coef0: float | None = None
    standardize: bool = False

    @property
    def given(self) -> bool:
        """Whether any of these options was given."""
        return self != KernelOptions()

    def build(self, points: Any) -> Any:
        """The `Kernel` of `points`. The summary gets a note on it."""
        import colsel

        parameters = {name: value for name, value in vars(self).items() if value is not None}
        name = parameters.pop("kernel", "rbf")
        points = _standardized(points) if parameters.pop("standardize") else points
        kernel = colsel.Kernel(points, name, **parameters)
        shown = dict(kernel.parameters)
        if "gamma" in shown and self.gamma in (None, "scale"):
            shown["gamma"] = f"scale = {shown['gamma']:.4g}"
        settings = "".join(f", {key} {value}" for key, value in shown.items())
        features = "standardized features" if self.standardize else "features"
        notes().append(
            f"read as {points.shape[0]:,} points with {points.shape[1]:,} "
            f"{features}; {name} kernel{settings}"
        )
        return kernel


def _parse_gamma(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or text == "scale":
        return text
    return click.FLOAT(text, option, context)


def _parse_scales(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    scales = [click.FLOAT(item, option, context) for item in text.split(",")]
    return scales[0] if len(scales) == 1 else scales


def _standardized(points: Any) -> Any:
    import numpy as np

    from colsel._base.arrays import is_dask
    from colsel._base.checks import as_matrix, require_finite, safe_scale

    if hasattr(points, "tocsr"):
        raise InputError("--standardize would make sparse points dense")
    if not is_dask(points):
        points = as_matrix(points, "X")
        require_finite(points, "X")
        # Powers of two cost no digits, and keep the squares in range.
        points = points * np.array(
            [safe_scale(x, points.dtype) for x in abs(points).max(axis=0)], points.dtype
        )
    figures = points.mean(axis=0), points.std(axis=0), points.max(axis=0) - points.min(axis=0)
    mean, spread, span = np.asarray(np.stack(figures))  # one pass, if the points are on a cluster
    return (points - mean) / np.where(span > 0, spread, 1)


kernel_options = option_group(
    "kernel",
    KernelOptions,
    click.option(
        "--kernel",
        type=str.lower,
        metavar="NAME",
        help="rbf (default), laplacian, matern, poly, linear, …",
    ),
    click.option(
        "--gamma",
        callback=_parse_gamma,
        metavar="G",
        help="A number, or scale (default): 1 over the summed variances, for rbf.",
    ),
    click.option(
        "--length-scale", callback=_parse_scales, metavar="L,…", help="In place of --gamma."
    ),
    click.option("--nu", type=float, help="The smoothness of the matern kernel."),
    click.option("--degree", type=int, help="The degree of the poly kernel."),
    click.option("--coef0", type=float, help="The constant in the poly kernel."),
    click.option(
        "--standardize", is_flag=True, help="Give each feature mean 0 and variance 1 first."
    ),
)
