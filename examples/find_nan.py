"""Plant a NaN in a fused step, and let opgraph name the line that makes it."""

import numpy as np

import opgraph as og
from opgraph import ops


def build_model() -> og.Model:
    random = np.random.default_rng(0)
    model = og.Model("find_nan")
    x = model.input("x", ("batch", 16))
    hidden = x @ random.standard_normal((16, 16))
    mean = hidden.mean(-1, keepdims=True)
    # The bug: this should subtract mean * mean. As it is, it can be negative.
    variance = (hidden * hidden).mean(-1, keepdims=True) - mean * 100
    normalized = (hidden - mean) / ops.sqrt(variance + 1e-5)
    model.output("y", ops.softmax(normalized @ random.standard_normal((16, 4))))
    return model


def main() -> None:
    model = build_model()
    feeds = {"x": np.random.default_rng(1).standard_normal((8, 16), dtype=np.float32)}
    y = model.compile().run(feeds)["y"]
    print(f"Unchecked, {np.isnan(y).sum()} of the {y.size} outputs are NaN.\n")

    try:
        model.compile(check_numerics=True).run(feeds)  # or set OPGRAPH_CHECK_NUMERICS=1
    except og.NumericsError as error:
        print(error)


if __name__ == "__main__":
    main()
