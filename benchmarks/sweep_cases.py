"""The cases of the sweep: each op with its ONNX node, and with numpy where that may be missing."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import helper, numpy_helper
from scipy import special

from opgraph import ops
from sweep_case import FLOATS, INTEGERS, NUMBERS, ONCE, Case, Draw, Onnx

LEFT_OUT = {
    "rotary_frequencies": "it is plain numpy, and adds no node",
    **dict.fromkeys(
        ("write_cache", "reshape_and_cache", "copy_blocks", "paged_attention", "read_paged_cache"),
        "it works on a cache in place, as neither peer does; see benchmarks/attention.py",
    ),
    **dict.fromkeys(
        ("sample", "mixture_of_experts"),
        "it is a whole layer, which neither peer has; see benchmarks/decoder_layers.py",
    ),
    **dict.fromkeys(
        """all_gather all_reduce all_to_all broadcast column_parallel_linear receive reduce_scatter
        row_parallel_linear send shard""".split(),  # noqa: SIM905
        "it needs several processes",
    ),
}
AXES = {"first": 0, "middle": 1, "last": 2}


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _unary(d: Draw) -> Iterator[Case]:
    def case(name, onnx, numpy=None, between=None, dtypes=FLOATS):
        node = Onnx(onnx) if isinstance(onnx, str) else onnx
        ours, numpy = getattr(ops, name), numpy or getattr(np, name, None)
        return Case(name, dtypes, [d(between=between)], ours, node, numpy)

    same = "erf exp atan ceil cos cosh floor round sin sinh tan tanh asinh reciprocal"
    for name in f"{same} elu gelu mish selu sigmoid softplus softsign".split():
        yield case(name, name.capitalize())
    ranges = {"log": (0.1, 9), "sqrt": (0.1, 9), "acosh": (1, 9)}
    for name, between in (ranges | dict.fromkeys(("asin", "acos", "atanh"), (-0.9, 0.9))).items():
        yield case(name, name.capitalize(), between=between)
    yield case("abs", "Abs", dtypes=NUMBERS)
    yield case("negative", "Neg", dtypes=NUMBERS)
    yield case("sign", "Sign", dtypes=NUMBERS)
    yield case("relu", "Relu", lambda x: np.maximum(x, 0), dtypes=NUMBERS)
    yield case("bitwise_not", "BitwiseNot", dtypes=INTEGERS)
    yield case("isnan", "IsNaN")
    yield case("isinf", "IsInf")
    yield case("hard_sigmoid", Onnx("HardSigmoid", alpha=1 / 6))
    yield case("hard_swish", "HardSwish")
    yield case("leaky_relu", "LeakyRelu")
    yield case("silu", Onnx("Swish", opset=24), lambda x: x * _sigmoid(x))
    yield case("fast_gelu", Onnx("Swish", opset=24, alpha=1.702), lambda x: x * _sigmoid(1.702 * x))
    yield case("expm1", None)
    yield case("log1p", None, between=(-0.9, 9))
    yield case("rsqrt", None, lambda x: 1 / np.sqrt(x), (0.1, 9))
    yield case("erfc", None, lambda x: special.erfc(x).astype(x.dtype, copy=False))
    yield case("celu", "Celu", lambda x: np.where(x < 0, np.expm1(x), x))
    half = d.shape[2] // 2
    yield case("swiglu", None, lambda x: x[..., :half] * _sigmoid(x[..., :half]) * x[..., half:])
    tanh = {"approximate": "tanh"}
    yield Case("gelu/tanh", FLOATS, [d()], partial(ops.gelu, **tanh), Onnx("Gelu", **tanh))
    bounds = np.array([-1, 2], d.dtype)
    yield Case("clip", NUMBERS, [d()], lambda x: ops.clip(x, -1, 2), Onnx("Clip", *bounds))
    yield Case("logical_not", ONCE, [d.flags()], ops.logical_not, Onnx("Not"))
    for target in ("float32", "float16", "float64", "int64", "int32", "int8", "bool"):
        node = Onnx("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
        sources = [dtype for dtype in NUMBERS if dtype != target]
        yield Case(f"cast/to {target}", sources, [d()], partial(ops.cast, dtype=target), node)
    for source in ("bool", "uint8", "int32", "float64"):
        node = Onnx("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(d.dtype)))
        x = d(between=(0, 2 if source == "bool" else 200), dtype=source)
        yield Case(f"cast/from {source}", NUMBERS, [x], partial(ops.cast, dtype=d.dtype), node)
    bits = f"uint{8 * np.dtype(d.dtype).itemsize}"
    yield Case(
        "bitcast",
        NUMBERS,
        [d()],
        lambda x: ops.bitcast(x, bits),
        None,
        lambda x: x.view(bits).copy(),
    )


def _binary(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    pair, divided = [d(), d(seed=1)], [d(), d(between=(1, 9), seed=1)]

    def case(name, onnx, dtypes=NUMBERS, operands=pair, **attributes):
        function = name.partition("/")[0]
        node = onnx and Onnx(onnx, **attributes)
        return Case(
            name, dtypes, operands, getattr(ops, function), node, getattr(np, function, None)
        )

    nodes = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}
    nodes |= {"equal": "Equal", "not_equal": None, "less": "Less", "greater": "Greater"}
    nodes |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
    yield from itertools.starmap(case, nodes.items())
    spreads = {"scalar": (1,), "row": (c,), "column": (a, b, 1), "channel": (b, 1)}
    for variant, shape in spreads.items():
        yield case(f"add/{variant}", "Add", operands=[d(), d(*shape, seed=1)])
    yield case("multiply/outer", "Mul", operands=[d(a * b, 1), d(1, c, seed=1)])
    yield case("add/short rows", "Add", operands=[d(a * b * c // 4, 4), d(4, seed=1)])
    yield case("less/scalar", "Less", operands=[d(), d(1, seed=1)])
    yield case("divide", "Div", FLOATS, divided)
    yield case("trunc_divide", "Div", INTEGERS, divided)
    yield case("floor_divide", None, operands=divided)
    by_scalar = [d(), d(1, between=(3, 9))]
    yield case("floor_divide/scalar", None, INTEGERS, by_scalar)
    yield case("trunc_divide/scalar", "Div", INTEGERS, by_scalar)
    yield case("mod", "Mod" if d.dtype == "int64" else None, operands=divided)
    yield case("fmod", "Mod", operands=divided, fmod=1)
    yield case("power", "Pow", operands=[d(between=(1, 4)), d(between=(0, 4), seed=1)])
    for variant, exponent in {"square": 2, "cube": 3}.items():
        node = Onnx("Pow", np.array(exponent, d.dtype))
        yield Case(f"power/{variant}", NUMBERS, [d()], partial(pow, exp=exponent), node)
    for name in ("and", "or", "xor"):
        yield case(f"bitwise_{name}", f"Bitwise{name.capitalize()}", INTEGERS)
        yield case(f"logical_{name}", name.capitalize(), ONCE, [d.flags(), d.flags(1)])
    for side in ("left", "right"):
        shifted = [d(), d(between=(0, 9), seed=1)]
        yield case(f"{side}_shift", "BitShift", INTEGERS, shifted, direction=side.upper())
    yield case("where", "Where", operands=[d.flags(2), *pair])
    yield case("leaky_relu/prelu", "PRelu", FLOATS, [d(), d(b, 1, seed=1)])


def _reductions(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    axes = {**{name: [axis] for name, axis in AXES.items()}, "outer": [0, 2], "all": [0, 1, 2]}
    near_one = d(between=(1, 3) if d.dtype == "int64" else (0.999, 1.001))

    def reduction(name, op_type, variants, dtypes=NUMBERS, x=d(), numpy=None):  # noqa: B008
        for variant in variants:
            axis = {"axis": tuple(axes.get(variant, [1]))}
            ours, theirs = getattr(ops, name), numpy or getattr(np, name, None)
            node = op_type and Onnx(op_type, axis["axis"], keepdims=0)
            operand = d(a * b * c // 4, 4) if variant == "short rows" else x
            yield Case(
                f"{name}/{variant}",
                dtypes,
                [operand],
                partial(ours, **axis),
                node,
                theirs and partial(theirs, **axis),
            )

    small = d(between=(-1, 1)) if d.dtype != "int64" else d()
    yield from reduction("sum", "ReduceSum", [*axes, "short rows"], x=small)
    yield from reduction("max", "ReduceMax", [*axes, "short rows"])
    yield from reduction("mean", "ReduceMean", axes, FLOATS)
    yield from reduction("min", "ReduceMin", AXES)
    yield from reduction("prod", "ReduceProd", AXES, FLOATS, near_one)
    yield from reduction("prod", "ReduceProd", ["first"], INTEGERS, near_one)
    yield from reduction("vector_norm", "ReduceL2", AXES, FLOATS)
    yield from reduction("logsumexp", "ReduceLogSumExp", AXES, FLOATS)
    yield from reduction("var", None, ["first", "last"], FLOATS)
    yield from reduction("any", "ReduceMax", ["first", "last"], ONCE, d.flags())
    yield from reduction("all", "ReduceMin", ["first", "last"], ONCE, d.flags())
    for variant, axis in AXES.items():

        def along(name, node, dtypes=NUMBERS, x=d(), numpy=None, variant=variant, axis=axis):  # noqa: B008
            ours, numpy = getattr(ops, name), numpy or getattr(np, name, None)
            theirs = numpy and partial(numpy, axis=axis)
            return Case(f"{name}/{variant}", dtypes, [x], partial(ours, axis=axis), node, theirs)

        yield along("argmax", Onnx("ArgMax", axis=axis, keepdims=0))
        yield along("argmin", Onnx("ArgMin", axis=axis, keepdims=0))
        yield along("cumsum", Onnx("CumSum", axis))
        yield along("softmax", Onnx("Softmax", axis=axis), FLOATS)
        if variant != "middle":
            yield along("cumprod", Onnx("CumProd", axis, opset=26), x=near_one)
            yield along("log_softmax", Onnx("LogSoftmax", axis=axis), FLOATS)
            yield along("normalize", Onnx("LpNormalization", axis=axis), FLOATS)
            yield along("sort", None)
            yield along("argsort", None, numpy=partial(np.argsort, kind="stable"))
    flat = [d(a * b * c, between=(-1, 1))]
    yield Case("argmax/all", NUMBERS, flat, ops.argmax, Onnx("ArgMax", keepdims=0), np.argmax)
    yield Case("cumsum/all", ("float32", "int64"), flat, ops.cumsum, Onnx("CumSum", 0), np.cumsum)
    yield Case("sort/all", NUMBERS, [d(a * b * c)], ops.sort, None, np.sort)
    stable = partial(np.argsort, kind="stable")
    yield Case("argsort/all", NUMBERS, [d(a * b * c // 4)], ops.argsort, None, stable)
    words, node = [d(4, a * b * c // 4)], Onnx("TopK", [b // 2], outputs=2)
    yield Case("top_k/long rows", NUMBERS, words, partial(ops.top_k, k=b // 2), node)
    for variant, k, axis in [("1", 1, 2), ("5", 5, 2), ("half", c // 2, 2), ("first", 2, 0)]:
        node = Onnx("TopK", [k], axis=axis, outputs=2)
        yield Case(f"top_k/{variant}", NUMBERS, [d()], partial(ops.top_k, k=k, axis=axis), node)


def _norms(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    images = d(a, b, c // 8, 8)

    def affine(size, count=2):
        return [d(size, between=(0.5, 2), seed=seed) for seed in range(count)]

    def rms(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight

    def layer(x, weight, bias):
        return rms(x - x.mean(-1, keepdims=True), weight) + bias

    def added(norm):
        return lambda x, residual, *weights: (norm(total := x + residual, *weights), total)

    def case(name, op_type, x, weights, ours=None, **attributes):
        node = Onnx(op_type, **attributes)
        return Case(name, FLOATS, [x], ours or getattr(ops, name), node, weights=weights)

    yield case("layer_norm", "LayerNormalization", d(), affine(c))
    yield case("rms_norm", "RMSNormalization", d(), affine(c, 1))
    yield case("batch_norm", "BatchNormalization", images, affine(b, 4))
    yield case("instance_norm", "InstanceNormalization", images, affine(b))
    grouped = lambda x, *weights: ops.group_norm(x, 4, *weights)  # noqa: E731
    yield case("group_norm", "GroupNormalization", images, affine(b), grouped, num_groups=4)
    nearby = partial(ops.local_response_norm, size=5)
    yield case("local_response_norm", "LRN", images, [], nearby, size=5)
    pair = [d(), d(seed=1)]
    yield Case("add_layer_norm", FLOATS, pair, ops.add_layer_norm, None, added(layer), affine(c))
    yield Case("add_rms_norm", FLOATS, pair, ops.add_rms_norm, None, added(rms), affine(c, 1))


def _layouts(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape

    def case(name, ours, node, numpy=None, operands=None):
        return Case(name, NUMBERS, operands or [d()], ours, node, numpy)

    def transposed(variant, order, *shape):
        ours = partial(ops.transpose, axes=order)
        return case(f"transpose/{variant}", ours, Onnx("Transpose", perm=order), None, [d(*shape)])

    yield transposed("matrix", (1, 0), a * b, c)
    yield transposed("outer", (1, 0, 2))
    yield transposed("reversed", (2, 1, 0))
    yield transposed("heads", (0, 2, 1, 3), a, b, c // 16, 16)
    yield transposed("to 3 channels", (0, 2, 1), a, 3, b * c // 2)
    yield transposed("from 3 channels", (0, 2, 1), a, b * c // 2, 3)
    yield case("swapaxes", lambda x: ops.swapaxes(x, 1, 2), Onnx("Transpose", perm=(0, 2, 1)))
    yield case("reshape", lambda x: ops.reshape(x, (a * b, c)), Onnx("Reshape", [a * b, c]))
    yield case("expand_dims", lambda x: ops.expand_dims(x, 1), Onnx("Unsqueeze", [1]))
    yield case("squeeze", lambda x: ops.squeeze(x, 1), Onnx("Squeeze", [1]), None, [d(a, 1, b * c)])
    for variant, shape in {"rows": (1, 1, c), "columns": (a, b, 1)}.items():
        ours, node = partial(ops.broadcast_to, shape=d.shape), Onnx("Expand", d.shape)
        yield case(f"broadcast_to/{variant}", ours, node, None, [d(*shape)])
    slices = {"first": (1, a, 1, 0), "last": (1, c - 1, 1, 2), "alternate": (0, c, 2, 2)}
    for variant, (start, stop, step, axis) in slices.items():
        ours = partial(ops.slice, start=start, stop=stop, step=step, axis=axis)
        yield case(f"slice/{variant}", ours, Onnx("Slice", [start], [stop], [axis], [step]))
    for variant in ("first", "last"):
        axis, pair = AXES[variant], [d(), d(seed=1)]
        node = Onnx("Slice", [-1], [-(2**62)], [axis], [-1])
        yield case(f"flip/{variant}", partial(ops.flip, axis=axis), node)
        node = Onnx("Split", axis=axis, num_outputs=2, outputs=2)
        yield case(f"split/{variant}", partial(ops.split, sections=2, axis=axis), node)
        joined = lambda *parts, axis=axis: ops.concat(parts, axis)  # noqa: E731
        yield case(f"concat/{variant}", joined, Onnx("Concat", axis=axis), None, pair)
    for variant, axis in {"first": 0, "last": -1}.items():
        ours, numpy = (lambda *xs, f=m.stack, axis=axis: f(xs, axis) for m in (ops, np))
        yield case(f"stack/{variant}", ours, None, numpy, pair)
    for variant, repeats in {"first": (2, 1, 1), "last": (1, 1, 2), "all": (2, 2, 2)}.items():
        x = d(*(size // count for size, count in zip(d.shape, repeats, strict=True)))
        ours = partial(ops.tile, repeats=repeats)
        yield case(
            f"tile/{variant}", ours, Onnx("Tile", repeats), partial(np.tile, reps=repeats), [x]
        )
    for mode in ("constant", "edge", "reflect", "wrap"):
        widths = [(0, 0), (1, 2), (3, 2)]
        ours, numpy = (lambda x, f=m.pad, w=widths, mode=mode: f(x, w, mode) for m in (ops, np))
        yield case(f"pad/{mode}", ours, Onnx("Pad", [0, 1, 3, 0, 2, 2], mode=mode), numpy)
    yield case("triu", ops.triu, Onnx("Trilu", upper=1), np.triu)
    yield case("tril", ops.tril, Onnx("Trilu", upper=0), np.tril)
    count, one = a * b * c, np.ones((), d.dtype)
    # Each peer is given its sizes as feeds, or it would compute the result just once.
    yield Case(
        "arange",
        ("float32", "int64"),
        [lambda: np.zeros_like(one)],
        lambda start: ops.arange(start, count, dtype=d.dtype),
        Onnx("Range", count if d.dtype == "int64" else np.float32(count), one),
    )
    node = Onnx("ConstantOfShape", value=numpy_helper.from_array(one[None]))
    filled = lambda shape: ops.full(shape, d.shape, 1, d.dtype)  # noqa: E731
    yield case("full", filled, node, None, [lambda: np.array(d.shape)])


def _indexing(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    rows, updates = d(a * b, c), d(seed=1)

    def case(name, operands, node, numpy=None, **options):
        ours = partial(getattr(ops, name.partition("/")[0]), **options)
        return Case(name, NUMBERS, operands, ours, node, numpy)

    for variant, axis in AXES.items():
        size = d.shape[axis]
        node = Onnx("Gather", axis=axis)
        yield case(f"gather/{variant}", [d(), d.indices(size, size)], node, axis=axis)
        node = Onnx("GatherElements", axis=axis)
        yield case(f"gather_elements/{variant}", [d(), d.indices(size)], node, axis=axis)
    yield case("gather/embedding", [rows, d.indices(a * b, a, b)], Onnx("Gather"))
    yield case("gather/elements", [d(b * c), d.indices(b * c)], Onnx("Gather"))
    yield case("gather_nd/rows", [d(), d.indices(a, a * b, 2)], Onnx("GatherND"))
    yield case("gather_nd/elements", [d(), d.indices(a, a * b * c // 8, 3)], Onnx("GatherND"))
    node = Onnx("GatherND", batch_dims=1)
    by_batch = lambda x, indices: ops.batch_gather(x, indices[..., 0])  # noqa: E731
    yield Case("batch_gather", NUMBERS, [d(), d.indices(b, a, b, 1)], by_batch, node)
    scattered = [d(), d.distinct(), updates]
    yield case("scatter_elements", scattered, Onnx("ScatterElements", axis=2), axis=2)
    node = Onnx("ScatterElements", axis=2, reduction="add")
    summed = partial(ops.scatter_elements, axis=2, combine="add")
    yield Case("scatter_elements/add", ("float32", "int64"), scattered, summed, node)
    half = a * b // 2
    scattered = [rows, lambda: d.distinct(a * b)()[:half, None], d(half, c, seed=1)]
    yield case("scatter_nd", scattered, Onnx("ScatterND"))
    for combine, reduction in {"replace": "none", "add": "add"}.items():
        ours = lambda x, at, new, how=combine: ops.scatter(x, at[:, 0], new, 0, how)  # noqa: E731
        dtypes = NUMBERS if combine == "replace" else ("float32", "int64")
        yield Case(
            f"scatter/{combine}", dtypes, scattered, ours, Onnx("ScatterND", reduction=reduction)
        )
    off, on = values = np.array([0, 1], d.dtype)
    yield case(
        "one_hot",
        [d.indices(c, a, b)],
        Onnx("OneHot", c, values),
        lambda indices: (indices[..., None] == np.arange(c)).astype(d.dtype),
        depth=c,
        on=on,
        off=off,
    )

    def set_slice(x, values):
        result = x.copy()
        result[:, 1 : 1 + b // 2] = values
        return result

    yield case("set_slice", [d(), d(a, b // 2, c, seed=1)], None, set_slice, starts={1: 1})


def _layers(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    small = partial(d, between=(-9, 9) if d.dtype == "int64" else (-0.2, 0.2))
    rows, weight = small(a * b // 8, c), small(c, c, seed=1)
    products = {
        "": [rows, weight],
        "/batched": [small(a, b // 2, c // 4), small(a, c // 4, b // 2, seed=1)],
        "/one row": [small(1, a * b), small(a * b, c, seed=1)],
        "/one column": [small(a * b, c), small(c, 1, seed=1)],
    }
    for variant, operands in products.items():
        yield Case(f"matmul{variant}", NUMBERS, operands, ops.matmul, Onnx("MatMul"), np.matmul)
    node = Onnx("Gemm", transB=1)
    yield Case("linear", FLOATS, [rows], ops.linear, node, weights=[weight, small(c)])
    equation, pair = "bik,bjk->bij", [small(a, b // 2, c // 4)] * 2
    node = Onnx("Einsum", equation=equation)
    yield Case(
        "einsum", NUMBERS, pair, partial(ops.einsum, equation), node, partial(np.einsum, equation)
    )

    image, pads = small(1, a, b // 2, c // 4), {"pads": [1] * 4}
    for variant, groups in {"": 1, "/grouped": 2, "/depthwise": a}.items():
        ours, node = partial(ops.conv, padding=1, groups=groups), Onnx("Conv", group=groups, **pads)
        yield Case(
            f"conv{variant}", FLOATS, [image], ours, node, None, [small(a, a // groups, 3, 3)]
        )
    yield Case("conv/pointwise", FLOATS, [image], ops.conv, Onnx("Conv"), None, [small(a, a, 1, 1)])
    ours, node = partial(ops.conv_transpose, stride=2), Onnx("ConvTranspose", strides=[2, 2])
    yield Case("conv_transpose", FLOATS, [image], ours, node, None, [small(a, a, 2, 2)])
    image = d(1, a, b, c)
    for name, op_type in {
        "max_pool": "MaxPool",
        "avg_pool": "AveragePool",
        "lp_pool": "LpPool",
    }.items():
        for size, padding in [(2, 0), (3, 1)]:
            ours = partial(getattr(ops, name), size=size, stride=2, padding=padding)
            node = Onnx(op_type, kernel_shape=[size] * 2, strides=[2, 2], pads=[padding] * 4)
            yield Case(f"{name}/{size}x{size}", FLOATS, [image], ours, node)
    for mode, (way, scale) in itertools.product(
        ("nearest", "linear", "cubic"), {"up": 2, "down": 0.5}.items()
    ):
        x = d(1, a, b // 2, c // 2) if way == "up" else image
        ours = partial(ops.resize, scales={2: scale, 3: scale}, mode=mode)
        node = Onnx("Resize", None, np.float32([1, 1, scale, scale]), mode=mode)
        yield Case(f"resize/{mode} {way}", FLOATS, [x], ours, node)
    how = {"nearest_mode": "floor"}
    ours = partial(ops.resize, scales={2: 2, 3: 2}, coordinates="asymmetric", **how)
    node = Onnx(
        "Resize", None, np.float32([1, 1, 2, 2]), coordinate_transformation_mode="asymmetric", **how
    )
    yield Case("resize/nearest as PyTorch", FLOATS, [d(1, a, b // 2, c // 2)], ours, node)

    heads = [d(1, a // 4, b, c // 4, between=(-1, 1), seed=seed) for seed in range(3)]
    yield Case("attention", FLOATS, heads, ops.attention, Onnx("Attention"))
    tables = [d(1, b, c // 2, between=(-1, 1), seed=seed) for seed in (1, 2)]
    for style, interleaved in {"halves": 0, "interleaved": 1}.items():
        node = Onnx("RotaryEmbedding", interleaved=interleaved)
        yield Case(
            f"rotary/{style}", FLOATS, [image, *tables], partial(ops.rotary, style=style), node
        )


def _quantization(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    scale, zero = np.array(1 / 16, d.dtype), np.uint8(128)
    unsigned, signed = (
        partial(d, between=(0, 128), dtype="uint8"),
        partial(d, between=(-64, 64), dtype="int8"),
    )
    ours = partial(ops.quantize, scale=scale, zero_point=zero)
    yield Case("quantize", FLOATS, [d()], ours, Onnx("QuantizeLinear", scale, zero))
    ours = partial(ops.dequantize, scale=scale, zero_point=zero, dtype=d.dtype)
    yield Case("dequantize", FLOATS, [unsigned()], ours, Onnx("DequantizeLinear", scale, zero))
    node = Onnx("DynamicQuantizeLinear", outputs=3)
    yield Case("dynamic_quantize", ONCE, [d()], ops.dynamic_quantize, node)
    rows, weight = (a * b // 8, c), [signed(c, c)]
    node = Onnx("MatMulInteger")
    yield Case("matmul_integer", ONCE, [unsigned(*rows)], ops.matmul_integer, node, None, weight)
    yield Case(
        "dequantizing_linear",
        ONCE,
        [signed(*rows)],
        partial(ops.dequantizing_linear, scale=1 / 16),
        None,
        lambda x, w: x.astype("float32") @ w.astype("float32").T / 16,
        weight,
    )


def _serving(d: Draw) -> Iterator[Case]:
    a, b, c = d.shape
    count, frequencies = a * b * c, ops.rotary_frequencies(2 * c)
    lengths = d(a, between=(b // 2, b), dtype="int64")

    def case(name, operands, numpy, dtypes=ONCE, **options):
        return Case(name, dtypes, operands, partial(getattr(ops, name), **options), None, numpy)

    def rotary_tables(positions):
        angles = positions[:, None] * frequencies
        return np.cos(angles).astype("float32"), np.sin(angles).astype("float32")

    def multinomial(weights, uniform):
        ends = weights.cumsum(-1, np.float64)
        return (ends[..., None, :] <= (uniform * ends[..., -1:])[..., None]).sum(-1)

    def top_k_gating(logits):
        experts = np.argsort(-logits, kind="stable")[..., :2]
        weights = np.exp(np.take_along_axis(logits, experts, -1))
        return weights / weights.sum(-1, keepdims=True), experts

    def group_by_expert(experts):
        return experts.argsort(None, "stable"), np.bincount(experts.ravel(), minlength=16)

    def grouped_matmul(x, sizes, weights):
        parts = np.split(x, sizes.cumsum()[:-1])
        return np.concatenate([part @ weight for part, weight in zip(parts, weights, strict=True)])

    def pack_tokens(x, lengths):
        packed = np.zeros((a * b, c), x.dtype)
        packed[: lengths.sum()] = x[np.arange(b) < lengths[:, None]]
        return packed

    def unpack_tokens(packed, lengths):
        x = np.zeros(d.shape, packed.dtype)
        x[np.arange(b) < lengths[:, None]] = packed[: lengths.sum()]
        return x

    def token_places(lengths):
        sequences = np.repeat(np.arange(a), lengths)
        return sequences, np.arange(count) - (lengths.cumsum() - lengths)[sequences]

    yield case("rotary_tables", [d.indices(4096, a * b)], rotary_tables, frequencies=frequencies)
    yield case("multinomial", [d(between=(0, 1)), d(a, b, 1, between=(0, 1), seed=1)], multinomial)
    yield case("top_k_gating", [d(count // 16, 16)], top_k_gating, k=2)
    yield case(
        "group_by_expert", [d.indices(16, count // 2, 2)], group_by_expert, INTEGERS, count=16
    )
    yield Case(
        "grouped_matmul",
        ONCE,
        [d(a * b, c), lambda: np.full(4, a * b // 4)],
        lambda x, sizes, weights: ops.grouped_matmul(x, weights, sizes),
        None,
        grouped_matmul,
        [d(4, c, c, seed=1)],
    )
    yield case("pack_tokens", [d(), lengths], pack_tokens, NUMBERS)
    yield case("unpack_tokens", [d(a * b, c), lengths], unpack_tokens, NUMBERS, width=b)
    yield case("token_places", [lambda: np.full(a, b * c)], token_places, INTEGERS, total=count)


def cases(d: Draw) -> dict[str, Case]:
    """Those that exist in the dtype of `d`, by name."""
    families = (
        _unary,
        _binary,
        _reductions,
        _norms,
        _layouts,
        _indexing,
        _layers,
        _quantization,
        _serving,
    )
    every = itertools.chain.from_iterable(family(d) for family in families)
    return {case.name: case for case in every if d.dtype in case.dtypes}
