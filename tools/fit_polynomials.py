"""Fit the polynomials of the CPU and MLU kernels and print them, highest degree first.

Each is a weighted minimax fit by Lawson's iteration. Needs numpy and scipy.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]


def fit(
    name: str,
    target: Curve,
    weight: Curve,
    low: float,
    high: float,
    degree: int,
    form: str = "{:.9g}f",
) -> None:
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    basis = np.vander(x, degree + 1) * weight(x)[:, None]
    wanted = target(x) * weight(x)
    emphasis = np.ones_like(x)
    for _ in range(300):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        error = np.abs(basis @ coefficients - wanted)
        emphasis = emphasis * error / (emphasis @ error) + 1e-300
    print(f"{name} (error {error.max():.1e}): " + ", ".join(map(form.format, coefficients)))


def gelu_tail(a: NDArray[np.float64]) -> NDArray[np.float64]:
    return special.ndtr(-a)


def fit_odd_curve(curve: np.ufunc, high: float, degree: int) -> None:
    """For the float32 functions that are computed in float64."""

    def ratio(square: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(curve(square**0.5) / square**0.5)

    name = f"{curve.__name__}(x) / x in x^2"
    fit(name, ratio, lambda square: 1 / ratio(square), 0, high**2, degree, "{:.12g}")


def main() -> None:
    fit_odd_curve(np.sin, math.pi / 2, 4)
    fit_odd_curve(np.arcsin, 0.5, 5)
    fit_odd_curve(np.arctan, 1, 9)
    fit(
        "arccos(a) / sqrt(1 - a)",
        lambda a: np.arccos(a) / np.sqrt(1 - a),
        np.ones_like,
        0,
        1,
        8,
        "{:.12g}",
    )
    half_log, root2 = math.log(2) / 2, math.sqrt(2)
    fit(
        "exp: (e^r - 1 - r) / r^2",
        lambda r: (np.expm1(r) - r) / r**2,
        lambda r: r**2 / np.exp(r),
        -half_log,
        half_log,
        4,
    )
    fit(
        "exp2: (2^f - 1) / f",
        lambda f: np.expm1(f * math.log(2)) / f,
        lambda f: np.abs(f) / 2**f,
        -0.5,
        0.5,
        4,
    )
    fit(
        "log: (log(1 + f) - f + f^2/2) / f^3",
        lambda f: (np.log1p(f) - f + f * f / 2) / f**3,
        lambda f: np.abs(f**3 / np.log1p(f)),
        1 / root2 - 1,
        root2 - 1,
        7,
    )
    fit(
        "erf: erf(x) / x in x^2", lambda s: special.erf(s**0.5) / s**0.5, np.ones_like, 0, 0.9**2, 5
    )
    fit("erfc: log2(erfc(a))", lambda a: np.log2(special.erfc(a)), special.erfc, 0.9, 4, 6)
    fit(
        "gelu: (p(a) - p(0)) / a, where P(-a) = 1 / p(a)^8",
        lambda a: (gelu_tail(a) ** (-1 / 8) - 2 ** (1 / 8)) / a,
        lambda a: 8 * a * gelu_tail(a) ** (9 / 8),
        0,
        6,
        7,
    )
    fit(
        "gelu in csrc/mlu/functions.h: log2(P(-a))",
        lambda a: special.log_ndtr(-a) / math.log(2),
        lambda a: (a + 1) * np.maximum(gelu_tail(a), 1e-6),
        0,
        6,
        8,
    )


if __name__ == "__main__":
    main()
