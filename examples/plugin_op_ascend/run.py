"""ATB's sample model: three adds, then a GELU of our own. First `pip install` this folder."""

import argparse

import numpy as np
from opgraph_aclnn_gelu import AclnnGelu

import opgraph as og
from opgraph import ops


def build(approximate: int) -> og.GraphOperation:
    inputs = ["a", "b", "c", "d"]
    pairs = {"ab": ["a", "b"], "cd": ["c", "d"], "total": ["ab", "cd"]}
    sums = [og.Node(ops.Add(), operands, [result]) for result, operands in pairs.items()]
    layers = [
        og.Node(
            og.GraphOperation("adds", inputs, ["total"], sums), inputs, ["x"], name="graph_layer"
        ),
        og.Node(AclnnGelu(approximate), ["x"], ["y"], name="aclnn_layer"),
    ]
    return og.GraphOperation("model", inputs, ["y"], layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="ascend:0")
    parser.add_argument("--approximate", type=int, choices=(-1, 0, 1), default=-1)
    options = parser.parse_args()

    with og.Context(options.device) as context:
        inputs = [context.tensor(np.array([[-0.5, 0], [0.25, 2]]), "float16") for _ in range(4)]
        (y,) = build(options.approximate).forward(inputs, context)
        print(f"y on {y.device}:\n{y.numpy()}")


if __name__ == "__main__":
    main()
