"""Random models, each built in step with plain numpy.

Every tensor carries its expected value and a bound on how far a correct engine may be from it.
The bound is zero until an inexact function is used, so most results are compared exactly.
"""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from hypothesis import assume, note
from hypothesis import strategies as st
from scipy import special

import opgraph as og
from opgraph import ops
from support import DTYPES, FLOATS

SIZES = [1, 2, 3, 5, 8, 17, 33, 70, 0]
MOST_ELEMENTS = 200_000


@dataclass
class Pair:
    value: og.Value
    array: np.ndarray
    slack: np.ndarray

    @property
    def wide(self):
        return self.array.astype(np.float64)

    @property
    def is_float(self):
        return self.array.dtype in FLOATS

    @property
    def is_exact(self):
        return not self.slack.any()


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


# Each has a slope of at most 1.2.
CURVES = [
    (ops.tanh, np.tanh),
    (ops.sigmoid, special.expit),
    (ops.erf, special.erf),
    (ops.silu, lambda x: x * special.expit(x)),
    (ops.gelu, lambda x: x * special.ndtr(x)),
    (lambda x: ops.gelu(x, "tanh"), gelu_tanh),
    (lambda x: ops.exp(-abs(x)), lambda x: np.exp(-abs(x))),
    (lambda x: ops.log(abs(x) + 1), lambda x: np.log(abs(x) + 1)),
    (lambda x: ops.sqrt(abs(x) + 1), lambda x: np.sqrt(abs(x) + 1)),
]


class RandomGraph:
    def __init__(self, random):
        self.random = random
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.model, self.feeds, self.pairs = og.Model(), {}, []
        self.symbolic = set(random.sample(SIZES, random.choice([0, 0, 2, 9])))
        shape = self.first_shape()
        self.pairs.append(self.source(shape, random.choice([FLOATS[2]] * 16 + DTYPES), feed=True))
        moves = self.moves()
        with np.errstate(all="ignore"):
            for _ in range(random.randint(1, 16)):
                x = random.choice(self.pairs[-2:] if random.random() < 0.75 else self.pairs)
                made = random.choice(moves)(x)
                if made and made.array.size <= MOST_ELEMENTS and self.is_moderate(made):
                    self.pairs.append(made)
        self.expected = {"last": self.pairs[-1]}
        self.expected |= {f"y{i}": random.choice(self.pairs) for i in range(random.randint(0, 3))}
        for name, pair in self.expected.items():
            self.model.output(name, pair.value)

    def first_shape(self):
        rank = self.random.choice([0, 1, 2, 2, 3, 3])
        return [self.random.choice(SIZES[:-1] * 4 + [0]) for _ in range(rank)]

    def moves(self):
        """Each makes a Pair from an earlier one, or None if that does not suit it."""
        moves = [self.binary] * 5 + [self.curve, self.view, self.matmul] * 2
        moves += [self.unary, self.select, self.cast, self.reduce, self.normalize, self.center]
        return [*moves, self.concat, self.split, self.gather, self.scatter]

    def check_unless_declined(self, reasons, **options):
        """Compile and run it. A backend may decline it only for `reasons`, a pattern."""
        note(str(self.model))
        try:
            program = self.model.compile(**options)
        except og.UnsupportedError as error:
            assert all(re.search(reasons, reason) for _, reason in error.reasons)
            assume(False)
        note(str(program.graph))
        self.check(program.run(self.feeds))

    def check(self, outputs):
        for name, pair in self.expected.items():
            found = outputs[name]
            assert (found.dtype, found.shape) == (pair.array.dtype, pair.array.shape), name
            if pair.is_float:
                assert (abs(found.astype(np.float64) - pair.wide) <= pair.slack).all(), name
            else:
                np.testing.assert_array_equal(found, pair.array, name)

    @staticmethod
    def is_moderate(pair):
        return not pair.is_float or ((abs(pair.wide) < 100) & (pair.slack < 1)).all()

    def source(self, shape, dtype, feed=None):
        shape = tuple(shape)
        if dtype in FLOATS:
            array = np.asarray(self.numbers.standard_normal(shape)).astype(dtype)
        else:
            array = np.asarray(self.numbers.integers(-100, 100, shape)).astype(dtype)
            array = (
                np.asarray(array & (self.numbers.random(shape) < 0.5))
                if dtype.kind == "b"
                else array
            )
        return self.given(array, feed)

    def given(self, array, feed=None):
        if not (feed or self.random.random() < 0.5):
            return self.pair(self.model.constant(array), array)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        dims = [
            self.random.choice([f"n{size}", f"n{size}", f"m{size}"])
            if size in self.symbolic
            else size
            for size in array.shape
        ]
        return self.pair(self.model.input(name, dims, array.dtype), array)

    def partner(self, x):
        """A tensor that broadcasts with x: an old one if possible."""
        shape, dtype = x.array.shape, x.array.dtype
        old = [p for p in self.pairs if (p.array.shape, p.array.dtype) == (shape, dtype)]
        if old and self.random.random() < 0.5:
            return self.random.choice(old)
        tail = shape[self.random.randint(0, len(shape)) :]
        return self.source([self.random.choice([size, size, 1]) for size in tail], dtype)

    @staticmethod
    def pair(value, exact, slack=0.0, roundings=0):
        """Round `exact` to the value's dtype. An inexact operand may round the other way."""
        array = np.asarray(exact).astype(value.dtype)
        slack = np.broadcast_to(np.asarray(slack, np.float64), array.shape)
        if value.dtype in FLOATS:
            limits = ml_dtypes.finfo(value.dtype)
            step = (abs(array.astype(np.float64)) + slack) * float(limits.eps) + float(limits.tiny)
            slack = slack + step * (roundings + (slack > 0))
        return Pair(value, array, slack)

    @staticmethod
    def precision(x):
        return 2.0**-52 if x.array.dtype == np.float64 else 2.0**-23

    def binary(self, x):
        if x.array.dtype.kind == "b":
            y = self.partner(x)
            return self.pair(x.value ^ ~y.value, x.array ^ ~y.array)
        x, y = self.random.sample([x, self.partner(x)], 2)
        slack = x.slack + y.slack
        name = self.random.choice(
            ["add", "add", "subtract", "multiply", "multiply", "maximum", "minimum"]
        )
        if name == "multiply":
            slack = abs(x.wide) * y.slack + abs(y.wide) * x.slack + x.slack * y.slack
        exact = getattr(np, name)(x.array, y.array)
        return self.pair(getattr(ops, name)(x.value, y.value), exact, slack)

    def unary(self, x):
        if x.array.dtype.kind == "b":
            return None
        ours, theirs = self.random.choice(
            [
                (ops.negative, np.negative),
                (ops.abs, np.abs),
                (ops.relu, lambda a: np.maximum(a, 0)),
                (lambda v: ops.clip(v, 0, 1), lambda a: np.clip(a, 0, 1)),
                (lambda v: v * 1, lambda a: a),
                (
                    lambda v: v / 4 if x.is_float else v // 4,
                    lambda a: a / 4 if x.is_float else a // 4,
                ),
            ]
        )
        return self.pair(ours(x.value), theirs(x.array), x.slack)

    def curve(self, x):
        if not x.is_float:
            return self.cast(x)
        ours, theirs = self.random.choice(CURVES)
        own = float(ml_dtypes.finfo(x.array.dtype).eps)
        slack = 1.2 * x.slack + (8 * self.precision(x) + own) * np.maximum(1, abs(x.wide))
        return self.pair(ours(x.value), theirs(x.wide), slack)

    def select(self, x):
        y, z = self.partner(x), self.partner(x)
        if not (x.is_exact and y.is_exact):
            return None
        name = self.random.choice(
            ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
        )
        mask = self.pair(getattr(ops, name)(x.value, y.value), getattr(np, name)(x.array, y.array))
        self.pairs.append(mask)
        chosen = np.where(mask.array, z.array, x.array)
        return self.pair(
            ops.where(mask.value, z.value, x.value), chosen, np.where(mask.array, z.slack, 0)
        )

    def cast(self, x):
        dtype = self.random.choice(FLOATS * 2 + DTYPES)
        is_undefined = x.is_float and dtype.kind == "u"
        if (dtype not in FLOATS and not x.is_exact) or is_undefined:
            return None
        return self.pair(x.value.astype(dtype), x.array, x.slack)

    def rearranged(self, x, function):
        return Pair(function(x.value), np.asarray(function(x.array)), np.asarray(function(x.slack)))

    def view(self, x):
        random, shape = self.random, x.array.shape
        kind = random.choice(["transpose", "slice", "reshape", "index", "broadcast"])
        if kind == "transpose":
            order = random.sample(range(len(shape)), len(shape))
            return self.rearranged(x, lambda a: a.transpose(order))
        if kind == "slice":
            bounds = [None, None, 0, 1, 2, -1, -3, 20, -20]
            index = tuple(
                slice(
                    random.choice(bounds), random.choice(bounds), random.choice([1, 1, 2, -1, -2])
                )
                if random.random() < 0.6
                else slice(None)
                for _ in shape
            )
            return self.rearranged(x, lambda a: a[index])
        if kind == "reshape" and len(shape) > 1:
            at = random.randrange(len(shape) - 1)

            def merge(a):
                return a.reshape((*a.shape[:at], a.shape[at] * a.shape[at + 1], *a.shape[at + 2 :]))

            return self.rearranged(x, merge)
        if kind == "index" and shape and shape[-1]:
            position = random.randrange(-shape[-1], shape[-1])
            return self.rearranged(x, lambda a: a[None, ..., position])
        target = (2, *(3 if size == 1 else size for size in shape))
        arrays = (np.broadcast_to(a, target) for a in (x.array, x.slack))
        return Pair(ops.broadcast_to(x.value, target), *arrays) if len(target) < 6 else None

    def axis_of(self, x):
        return self.random.choice([-1, self.random.randrange(x.array.ndim)])

    def reduce(self, x):
        rank = x.array.ndim
        axes = tuple(self.random.sample(range(rank), self.random.randint(0, rank)))
        where = {"axis": axes, "keepdims": self.random.random() < 0.5}
        name = self.random.choice(["sum", "mean", "max", "min"])
        if not x.array.size or (name == "mean" and not x.is_float):
            return None
        if name in ("max", "min"):
            exact = getattr(x.wide if x.is_float else x.array, name)(**where)
            return self.pair(getattr(ops, name)(x.value, **where), exact, x.slack.max(**where))
        if not x.is_float:
            is_bool = x.array.dtype.kind == "b"
            return None if is_bool else self.pair(x.value.sum(**where), x.array.sum(**where))
        slack = getattr(x.slack + 8 * self.precision(x) * abs(x.wide), name)(**where)
        return self.pair(
            getattr(ops, name)(x.value, **where), getattr(x.wide, name)(**where), slack, 1
        )

    def center(self, x):
        """A row statistic, worked on and broadcast back: the shape of every norm."""
        if not x.array.ndim or not x.array.size or x.array.dtype.kind == "b":
            return None
        slack = x.slack.max(-1, keepdims=True)
        top = self.pair(
            abs(x.value.max(-1, keepdims=True)), abs(x.array.max(-1, keepdims=True)), slack
        )
        self.pairs.append(top)
        return self.pair(x.value - top.value, x.array - top.array, x.slack + top.slack)

    def normalize(self, x):
        if not (x.is_float and x.array.ndim and x.array.size):
            return None
        kind = self.random.choice(["softmax", "layer_norm", "rms_norm"])
        slack = x.slack.max() + 16 * self.precision(x) * max(1, abs(x.wide).max())
        if kind == "softmax":
            axis = self.axis_of(x)
            return self.pair(
                ops.softmax(x.value, axis), special.softmax(x.wide, axis), 4 * slack, 1
            )
        centered = x.wide - x.wide.mean(-1, keepdims=True) * (kind == "layer_norm")
        exact = centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 0.25)
        return self.pair(
            getattr(ops, kind)(x.value, eps=0.25), exact, 4 * slack * (1 + abs(exact)), 1
        )

    def matmul(self, x):
        if not x.array.ndim or x.array.dtype.kind == "b":
            return None
        shape, columns = x.array.shape, self.random.choice(SIZES)
        batch = [self.random.choice([size, 1]) for size in shape[:-2]] * self.random.randint(0, 1)
        y = self.source([*batch, shape[-1], columns], x.array.dtype)
        if self.random.random() < 0.3:
            y = self.rearranged(self.source([columns, shape[-1]], x.array.dtype), lambda a: a.T)
        if not x.is_float:
            return self.pair(x.value @ y.value, x.array @ y.array)
        slack = (x.slack + (8 + shape[-1] ** 0.5) * self.precision(x) * abs(x.wide)) @ abs(y.wide)
        return self.pair(x.value @ y.value, x.wide @ y.wide, slack, 1)

    def concat(self, x):
        if not x.array.ndim:
            return None
        like = [
            p
            for p in self.pairs
            if (p.array.shape, p.array.dtype) == (x.array.shape, x.array.dtype)
        ]
        parts, axis = [x, *self.random.choices(like, k=self.random.randint(0, 2))], self.axis_of(x)
        arrays = (np.concatenate([getattr(p, f) for p in parts], axis) for f in ("array", "slack"))
        return Pair(ops.concat([p.value for p in parts], axis), *arrays)

    def split(self, x):
        if not x.array.ndim:
            return None
        axis, which = self.axis_of(x), self.random.randint(0, 1)
        cut = self.random.randint(0, x.array.shape[axis])
        value = ops.split(x.value, [cut, x.value.shape[axis] - cut], axis)[which]
        return Pair(value, *(np.split(a, [cut], axis)[which] for a in (x.array, x.slack)))

    def indices(self, size, shape):
        dtype = self.random.choice([np.int32, np.int64])
        return self.given(np.asarray(self.numbers.integers(-size, size, shape), dtype))

    def gather(self, x):
        if not x.array.ndim or not x.array.size:
            return None
        axis = self.axis_of(x)
        indices = self.indices(x.array.shape[axis], self.random.choice([(), (4,), (2, 3)]))
        arrays = (np.asarray(np.take(a, indices.array, axis)) for a in (x.array, x.slack))
        return Pair(ops.gather(x.value, indices.value, axis), *arrays) if x.array.ndim < 6 else None

    def scatter(self, x):
        if not x.array.ndim or not x.array.size:
            return None
        indices = self.indices(len(x.array), (3,))
        updates = self.source((3, *x.array.shape[1:]), x.array.dtype)
        array, slack = x.array.copy(), x.slack.copy()
        array[indices.array], slack[indices.array] = updates.array, 0
        return Pair(ops.scatter(x.value, indices.value, updates.value), array, slack)


random_graphs = st.randoms(use_true_random=True).map(RandomGraph)
