"""The GELU pipeline as ATB's sample writes it: a graph of three adds, then a GELU, in float16."""

import numpy as np

import opgraph as og
from opgraph import ops


def build() -> og.GraphOperation:
    adds = og.GraphOperation(
        "adds",
        inputs=["a", "b", "c", "d"],
        outputs=["total"],
        nodes=[
            og.Node(ops.Add(), ["a", "b"], ["ab"]),
            og.Node(ops.Add(), ["c", "d"], ["cd"]),
            og.Node(ops.Add(), ["ab", "cd"], ["total"]),
        ],
    )
    return og.GraphOperation(
        "model",
        inputs=["a", "b", "c", "d"],
        outputs=["y"],
        nodes=[
            og.Node(adds, ["a", "b", "c", "d"], ["x"], name="graph_layer"),
            og.Node(ops.Gelu(), ["x"], ["y"], name="gelu_layer"),
        ],
    )


def main() -> None:
    model = build()
    print(f"{model!r}, internal tensors: {', '.join(model.internal_tensors)}")

    with og.Context("cpu") as context:
        values = np.array([[-0.5, 0.0], [0.25, 2.0]])
        inputs = [context.tensor(values, "float16") for _ in range(4)]
        output_descs = model.infer_shape([tensor.desc for tensor in inputs])
        pack = og.VariantPack(inputs, [context.empty(desc) for desc in output_descs])

        workspace_bytes = model.setup(pack, context)
        block = context.memory.allocate_block(workspace_bytes)
        model.execute(pack, context.memory.get_block_ptr(block), context)
        context.synchronize()
        context.memory.free_block(block)

    print(f"workspace: {workspace_bytes} bytes")
    print(f"y: {output_descs[0]}\n{pack.out_tensors[0].numpy()}")


if __name__ == "__main__":
    main()
