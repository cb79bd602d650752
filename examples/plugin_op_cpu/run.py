"""Scale rows by their median and interquartile range. First `pip install` this folder."""

import numpy as np
from opgraph_quantile import Quantile

import opgraph as og


def main() -> None:
    model = og.Model("robust_scale")
    x = model.input("x", ("rows", "columns"))
    model.output("y", (x - Quantile(0.5)(x)) / (Quantile(0.75)(x) - Quantile(0.25)(x)))
    program = model.compile()
    print(program.plan(rows=2, columns=5))
    print(program.run({"x": [[1, 2, 3, 4, 100], [-50, 0, 1, 2, 3]]})["y"])

    # The same operation on its own, in ATB's steps.
    with og.Context("cpu") as context:
        operation, rows = Quantile(0.9), context.tensor(np.arange(22).reshape(2, 11), "float32")
        pack = og.VariantPack([rows], [context.empty(*operation.infer_shape([rows.desc]))])
        workspace_bytes = operation.setup(pack, context)
        block = context.memory.allocate_block(workspace_bytes)
        operation.execute(pack, context.memory.get_block_ptr(block), context)
        context.memory.free_block(block)
    print(f"workspace: {workspace_bytes} bytes\n{pack.out_tensors[0].numpy()}")


if __name__ == "__main__":
    main()
