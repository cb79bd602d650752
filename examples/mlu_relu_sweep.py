"""Sweep the BANG C kernel's tile size and task type for ReLU on an MLU, timed by notifiers."""

import argparse
import itertools

import numpy as np

import opgraph as og
from opgraph import ops

TILES = (None, 1024, 4096, 16384, 65536)  # None leaves the choice to the backend
TASK_TYPES = (None, "block", "union1", "union2", "union4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="mlu")
    parser.add_argument("--elements", type=int, default=2**24)
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    if min(arguments.elements, arguments.repeats) < 1:
        parser.error("expected at least one element and one repeat")

    model = og.Model("relu")
    model.output("y", ops.relu(model.input("x", (arguments.elements,))))
    x = np.random.default_rng(0).standard_normal(arguments.elements, dtype=np.float32)
    # Both ends stay on the device, so that only the kernel lies between the notifiers.
    source, result = (og.Tensor(x).to(arguments.device) for _ in range(2))

    print(f"{'task type':>9} {'tile':>6} {'us':>10} {'GB/s':>8}")
    for task_type, tile in itertools.product(TASK_TYPES, TILES):
        label = f"{task_type or 'auto':>9} {tile or 'auto':>6}"
        try:
            program = model.compile(arguments.device, task_type=task_type, tile=tile)
        except og.ArgumentError as error:
            print(f"{label}  refused: {error}")
            continue
        result.copy_from(np.full_like(x, np.nan))  # or the last setting's result would pass
        bound = program.bind({"x": source}, out={"y": result})
        bound.run()
        seconds = min(bound.time() for _ in range(arguments.repeats))
        if not np.array_equal(result.numpy(), np.maximum(x, 0)):
            raise SystemExit(f"{label}  gave a wrong result")
        print(f"{label} {seconds * 1e6:10.1f} {2 * x.nbytes / seconds / 1e9:8.1f}  correct")


if __name__ == "__main__":
    try:
        main()
    except og.BackendError as error:
        raise SystemExit(str(error)) from None
