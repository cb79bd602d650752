"""Random graphs that reach every CPU kernel, some of them large enough for threads and tiles."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from opgraph import ops
from random_graphs import MOST_ELEMENTS, Pair, RandomGraph
from support import FLOATS

WIDTHS = [1, 3, 8, 16, 24, 31, 48, 64, 65, 96, 130, 257]
MOST_PRODUCTS = 3_000_000
# Each has a slope of at most 1.
GENTLE_CURVES = [
    (ops.sin, np.sin),
    (ops.cos, np.cos),
    (ops.atan, np.arctan),
    (ops.asinh, np.arcsinh),
    (ops.softplus, lambda x: np.logaddexp(x, 0)),
    (ops.softsign, lambda x: x / (1 + abs(x))),
    (ops.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    (lambda x: ops.log1p(abs(x)), lambda x: np.log1p(abs(x))),
    (lambda x: ops.rsqrt(abs(x) + 1), lambda x: (abs(x) + 1) ** -0.5),
    (lambda x: ops.power(abs(x) + 1, 0.75), lambda x: (abs(x) + 1) ** 0.75),
]


def windows_of(array, size, stride, padding, dilation, fill=0):
    """[batch, channels, *places, *taps]"""
    padded = np.pad(array, [(0, 0), (0, 0), *padding], constant_values=fill)
    spans = [(n - 1) * d + 1 for n, d in zip(size, dilation, strict=True)]
    view = sliding_window_view(padded, spans, range(2, array.ndim))
    return view[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]


def convolved(windows, weight, groups):
    rank = weight.ndim - 2
    batch, places = len(windows), windows.shape[2 : 2 + rank]
    grouped = windows.reshape(batch, groups, weight.shape[1], math.prod(places), -1)
    columns = grouped.swapaxes(3, 4).reshape(batch, groups, weight[0].size, -1)
    return (weight.reshape(groups, -1, weight[0].size) @ columns).reshape(batch, -1, *places)


class WideGraph(RandomGraph):
    def first_shape(self):
        choice, between = self.random.choice, self.random.randint
        shapes = {
            "small": super().first_shape(),
            "rows": [between(1, 14), choice(WIDTHS)],
            "tall": [between(100, 700), choice(WIDTHS[:8])],
            "long": [between(1, 7), between(500, 5000)],
            "image": [between(1, 2), choice(WIDTHS[:6])]
            + [between(1, 13) for _ in range(choice([1, 2, 2, 2]))],
            "volume": [1, between(1, 5), between(1, 6), between(1, 6), between(1, 9)],
            "heads": [
                between(1, 2),
                choice([1, 2, 4]),
                choice([1, 2, 5, 19, 70]),
                choice(WIDTHS[:9]),
            ],
        }
        (self.theme,) = self.random.choices(list(shapes), [45, 20, 6, 3, 14, 2, 10])
        shape = shapes[self.theme]
        self.symbolic |= {size for size in shape if self.random.random() < 0.2}
        return shape

    def moves(self):
        moves = [*super().moves(), self.dense, self.gentle, self.whole, self.ordered, self.scan]
        moves += [self.padded, self.elements, self.spelled, self.rotate, self.grouped, self.draw]
        moves += [self.tied, self.bytes_product, self.siblings]
        favoured = {
            "rows": [self.dense] * 8,
            "tall": [self.dense, self.binary, self.curve, self.normalize] * 6,
            "image": [self.convolve, self.convolve, self.pool] * 8,
            "volume": [self.convolve, self.pool] * 8,
            "heads": [self.attend] * 10,
        }
        if self.theme == "rows" and self.random.random() < 0.02:
            moves += [self.branches] * 8
        return moves + favoured.get(self.theme, [])

    def weight(self, shape, depth, dtype, feed_share=0.15):
        """Scaled so that a sum of `depth` products stays near 1."""
        array = (self.numbers.standard_normal(shape, np.float32) / max(depth, 1) ** 0.5).astype(
            dtype
        )
        if self.random.random() < feed_share:
            return self.given(array, feed=True)
        return self.pair(self.model.constant(array), array)

    def sum_slack(self, x, depth):
        """What each term of a sum of products may be off by, before its weight."""
        return x.slack + (8 + depth**0.5) * self.precision(x) * abs(x.wide)

    def added(self, x, y):
        return self.pair(x.value + y.value, x.array + y.array, x.slack + y.slack)

    def dense(self, x, columns=None):
        columns = columns or self.random.choice(WIDTHS)
        if not (x.is_float and x.array.ndim) or x.array.size * columns > MOST_PRODUCTS:
            return None
        depth, dtype = x.array.shape[-1], x.array.dtype
        if depth * columns > MOST_ELEMENTS:
            return None
        stored = self.random.choice([dtype] * 4 + FLOATS[:2]) if dtype == np.float32 else dtype
        w = self.weight((columns, depth), depth, stored)
        slack = self.sum_slack(x, depth) @ abs(w.wide.T)
        y = self.pair(ops.linear(x.value, w.value.astype(dtype)), x.wide @ w.wide.T, slack, 1)
        return self.added(y, self.weight((columns,), 1, dtype)) if self.random.random() < 0.6 else y

    def siblings(self, x):
        parts = [self.dense(x, self.random.choice(WIDTHS[:6])) for _ in range(3)]
        return self.joined(parts) if all(parts) else None

    def branches(self, x):
        if x.array.size > 500:
            return None
        parts = [self.dense(x, 8) for _ in range(34)]
        return self.joined([self.dense(self.curve(p), 3) for p in parts]) if all(parts) else None

    def joined(self, parts):
        arrays = (np.concatenate([getattr(p, f) for p in parts], -1) for f in ("array", "slack"))
        return Pair(ops.concat([p.value for p in parts], -1), *arrays)

    def tied(self, x):
        """A lookup in the weight of a product."""
        if not (x.is_float and x.array.ndim == 2 and 0 < x.array.size < 5000):
            return None
        (rows, depth), words = x.array.shape, self.random.choice(WIDTHS[:9])
        w, tokens = self.weight((words, depth), depth, x.array.dtype), self.indices(words, (rows,))
        y = self.added(x, self.pair(ops.gather(w.value, tokens.value), w.array[tokens.array]))
        slack = self.sum_slack(y, depth) @ abs(w.wide.T)
        return self.pair(ops.linear(y.value, w.value), y.wide @ w.wide.T, slack, 1)

    def grouped(self, x):
        if not (x.is_float and x.array.ndim == 2 and 0 < x.array.shape[1] < 300):
            return None
        (rows, depth), count = x.array.shape, self.random.randint(1, 4)
        shape, feed_share = (
            (count, depth, self.random.choice(WIDTHS[:7])),
            count not in self.symbolic,
        )
        w = self.weight(shape, depth, x.array.dtype, 0.15 * feed_share)
        ends = np.sort(self.numbers.integers(0, rows + 1, count))
        sizes, terms = self.given(np.diff(ends, prepend=0)), self.sum_slack(x, depth)
        exact, slack = np.zeros((2, rows, w.array.shape[2]))
        for matrix, size, end in zip(w.wide, sizes.array, ends, strict=True):
            own = slice(end - size, end)
            exact[own], slack[own] = x.wide[own] @ matrix, terms[own] @ abs(matrix)
        return self.pair(ops.grouped_matmul(x.value, w.value, sizes.value), exact, slack, 1)

    def bytes_product(self, x):
        if not (x.array.ndim == 2 and x.is_exact and x.array.size < 5000):
            return None
        a = self.pair(x.value.astype("int8"), x.array)
        b = self.source((a.array.shape[1], self.random.choice(WIDTHS[:9])), np.dtype(np.int8))
        exact = a.array.astype(np.int32) @ b.array.astype(np.int32)
        return self.pair(ops.matmul_integer(a.value, b.value), exact)

    def gentle(self, x):
        if not x.is_float:
            return None
        ours, theirs = self.random.choice(GENTLE_CURVES)
        own = 2 * float(np.spacing(x.array.dtype.type(1)))
        slack = x.slack + (8 * self.precision(x) + own) * np.maximum(1, abs(x.wide))
        return self.pair(ours(x.value), theirs(x.wide), slack)

    def whole(self, x):
        """Functions with steps, which only an exact operand can be put through."""
        if not x.is_exact or x.array.dtype.kind == "b":
            return None
        if x.is_float:
            name = self.random.choice(["floor", "ceil", "round", "sign"])
            return self.pair(getattr(ops, name)(x.value), getattr(np, name)(x.wide))
        y = self.partner(x)
        name = self.random.choice(["floor_divide", "mod", "fmod", "bitwise_and", "bitwise_or"])
        return self.pair(
            getattr(ops, name)(x.value, y.value | 1), getattr(np, name)(x.array, y.array | 1)
        )

    def ordered(self, x):
        if not (x.array.ndim and x.array.size) or x.array.dtype.kind == "b":
            return None
        axis, keys = self.axis_of(x), x.wide if x.is_float else x.array
        kind = self.random.choice(["sort", "top_k", "argsort", "argmax"][: 4 if x.is_exact else 2])
        if kind == "argmax":
            return self.pair(ops.argmax(x.value, axis), keys.argmax(axis))
        if kind == "argsort":
            return self.pair(ops.argsort(x.value, axis), keys.argsort(axis, kind="stable"))
        rising, slack = np.sort(keys, axis), x.slack.max(axis, keepdims=True)
        if kind == "sort":
            return self.pair(ops.sort(x.value, axis), rising, slack)
        k = min(self.random.choice([1, 2, 5, 40, 900]), keys.shape[axis])
        return self.pair(
            ops.top_k(x.value, k, axis)[0], np.flip(rising, axis).take(range(k), axis), slack
        )

    def draw(self, x):
        """Each uniform number lies in the middle of the share of one of the likeliest tokens."""
        if not (x.array.dtype in FLOATS[2:] and x.array.ndim and x.array.size and x.is_exact):
            return None
        order = np.argsort(-x.wide, -1, kind="stable")
        k = self.random.choice([0, 0, 3, 50])
        falling = np.take_along_axis(x.wide, order, -1)[..., : k or None]
        shares = special.softmax(falling, -1)
        place = self.random.randrange(min(3, shares.shape[-1]))
        gaps = -np.diff(falling[..., : place + 2])
        if shares[..., place].min() < 1e-3 or ((gaps > 0) & (gaps < 1e-4)).any():
            return None
        middle = shares[..., :place].sum(-1) + shares[..., place] / 2
        uniform = self.given(np.asarray(middle, x.array.dtype))
        return self.pair(ops.sample(x.value, uniform.value, top_k=k)[0], order[..., place])

    def scan(self, x):
        if not x.array.ndim or x.array.dtype.kind == "b":
            return None
        axis, reverse = self.axis_of(x), self.random.random() < 0.3

        def summed(array):
            return (
                np.flip(np.flip(array, axis).cumsum(axis), axis) if reverse else array.cumsum(axis)
            )

        value = ops.cumsum(x.value, axis, reverse=reverse)
        if not x.is_float:
            return self.pair(value, summed(x.array))
        return self.pair(value, summed(x.wide), summed(self.sum_slack(x, x.array.shape[axis])), 1)

    def padded(self, x):
        if not (x.array.ndim and x.array.size) or x.array.ndim > 4:
            return None
        mode = self.random.choice(["constant", "edge", "reflect", "wrap", "tile"])
        if mode == "tile":
            repeats = [self.random.choice([1, 1, 2]) for _ in x.array.shape]
            arrays = (np.tile(a, repeats) for a in (x.array, x.slack))
            return Pair(ops.tile(x.value, repeats), *arrays)
        widths = [[self.random.randrange(min(n, 3)) for _ in "ab"] for n in x.array.shape]
        arrays = (np.pad(a, widths, mode) for a in (x.array, x.slack))
        return Pair(ops.pad(x.value, widths, mode, x.array.dtype.type(0)), *arrays)

    def elements(self, x):
        if not (x.array.ndim and x.array.size):
            return None
        axis, shape = self.axis_of(x), list(x.array.shape)
        size, shape[axis] = shape[axis], self.random.randint(1, 4)
        indices = self.indices(size, shape)
        if self.random.random() < 0.5 or x.array.dtype.kind == "b":
            arrays = (np.take_along_axis(a, indices.array, axis) for a in (x.array, x.slack))
            return Pair(ops.gather_elements(x.value, indices.value, axis), *arrays)
        updates, places = self.source(shape, x.array.dtype), list(np.indices(shape))
        places[axis] = indices.array
        combine = self.random.choice(["maximum", "minimum"] + ["add"] * (not x.is_float))
        array = x.array.copy()
        getattr(np, combine).at(array, tuple(places), updates.array)
        value = ops.scatter_elements(x.value, indices.value, updates.value, axis, combine)
        return Pair(value, array, x.slack)

    def spelled(self, x):
        """As exporters write what the passes recognise."""
        if not (x.array.dtype in FLOATS[2:] and x.array.ndim and x.array.size):
            return None
        slack = x.slack.max() + 16 * self.precision(x) * max(1, abs(x.wide).max())

        def softmax(lib, a):
            weights = lib.exp(a - a.max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True)

        def rms_norm(lib, a):
            return a / lib.sqrt((a * a).mean(-1, keepdims=True) + 0.25)

        def layer_norm(lib, a):
            return rms_norm(lib, a - a.mean(-1, keepdims=True))

        function = self.random.choice([softmax, rms_norm, layer_norm])
        exact = function(np, x.wide)
        return self.pair(function(ops, x.value), exact, 4 * slack * (1 + abs(exact)), 1)

    def rotate(self, x):
        if not (x.is_float and x.array.ndim > 1 and x.array.shape[-1] > 1):
            return None
        count, style = x.array.shape[-1] // 2, self.random.choice(["halves", "interleaved"])
        cos, sin = (self.weight((x.array.shape[-2], count), 2, x.array.dtype) for _ in "cs")
        first, second = np.arange(2 * count).reshape((2, -1), order="CF"[style != "halves"])
        a, b, exact, slack = x.wide[..., first], x.wide[..., second], x.wide, x.slack.copy()
        exact[..., first], exact[..., second] = (
            a * cos.wide - b * sin.wide,
            b * cos.wide + a * sin.wide,
        )
        terms = self.sum_slack(x, 2)
        both = (terms[..., first] + terms[..., second]) * (abs(cos.wide) + abs(sin.wide))
        slack[..., first] = slack[..., second] = both
        return self.pair(ops.rotary(x.value, cos.value, sin.value, style), exact, slack, 1)

    def geometry(self, x):
        """The size, stride, padding and dilation of windows that fit, or None."""
        choice, lengths = self.random.choice, x.array.shape[2:]
        if not (x.is_float and 1 <= len(lengths) <= 3 and 0 < x.array.size < 20_000):
            return None
        is_usual = self.random.random() < 0.4
        size = [3 if is_usual else choice([1, 2, 3, 5][: 5 - len(lengths)] * 2) for _ in lengths]
        stride, dilation = ([1 if is_usual else choice([1, 1, 2, 3]) for _ in size] for _ in "sd")
        padding = [(choice([0, n // 2]), choice([0, n // 2, n - 1])) for n in size]
        axes = zip(lengths, size, padding, dilation, strict=True)
        fits = all(length + sum(pads) > (n - 1) * d for length, n, pads, d in axes)
        return (size, stride, padding, dilation) if fits else None

    def convolve(self, x):
        if not (geometry := self.geometry(x)):
            return None
        (size, *options), channels, dtype = geometry, x.array.shape[1], x.array.dtype
        groups = self.random.choice([1, 1, 1, channels, math.gcd(channels, 2)])
        each = self.random.choice(WIDTHS[:6] if groups <= 2 else [1, 1, 2])
        depth = channels // groups * math.prod(size)
        feed_share = 0.15 * self.symbolic.isdisjoint(size)  # a window's size must be fixed
        w = self.weight((groups * each, channels // groups, *size), depth, dtype, feed_share)
        exact = convolved(windows_of(x.wide, *geometry), w.wide, groups)
        slack = convolved(windows_of(self.sum_slack(x, depth), *geometry), abs(w.wide), groups)
        y = self.pair(ops.conv(x.value, w.value, None, *options, groups), exact, slack, 1)
        if self.random.random() < 0.5:
            return y
        scale, shift, mean = (self.weight(exact.shape[1:2], 1, dtype, 0) for _ in range(3))
        value = ops.batch_norm(y.value, scale.value, shift.value, mean.value, abs(mean.value), 1)
        scale, shift, mean = (p.wide.reshape(-1, *[1] * len(size)) for p in (scale, shift, mean))
        scale = scale / np.sqrt(abs(mean) + 1)
        slack = 2 * abs(scale) * y.slack
        slack += 8 * self.precision(x) * (abs(scale) * (abs(y.wide) + abs(mean)) + abs(shift))
        return self.pair(value, (y.wide - mean) * scale + shift, slack, 1)

    def pool(self, x):
        if not (geometry := self.geometry(x)):
            return None
        taps = tuple(range(2 - x.array.ndim, 0))
        if self.random.random() < 0.5:
            exact = windows_of(x.wide, *geometry, -np.inf).max(taps)
            slack = windows_of(x.slack, *geometry).max(taps)
            return self.pair(ops.max_pool(x.value, *geometry), exact, slack)
        counted = self.random.random() < 0.5
        arrays = (x.wide, self.sum_slack(x, 1), np.ones(x.array.shape))
        exact, slack, count = (windows_of(a, *geometry).sum(taps) for a in arrays)
        count = math.prod(geometry[0]) if counted else count
        value = ops.avg_pool(x.value, *geometry, count_padding=counted)
        return self.pair(value, exact / count, slack / count, 1)

    def attend(self, q):
        if not (q.is_float and q.array.ndim == 4 and q.array.size):
            return None
        random, (batch, heads, queries, size) = self.random, q.array.shape
        keys = random.choice([1, 2, 7, queries, 40, 129, 600])
        shared = random.choice([1, heads, math.gcd(heads, 2)])
        if batch * heads * keys * max(queries, size) > MOST_ELEMENTS // 4:
            return None
        k, v = (
            self.weight((batch, shared, keys, width), 1, q.array.dtype, 0.8)
            for width in (size, random.choice([size, size, 5, 16]))
        )
        options, seen = self.visibility(batch, queries, keys)
        k_wide, v_wide = (np.repeat(p.wide, heads // shared, 1) for p in (k, v))
        scores = np.where(seen, q.wide @ k_wide.mT / size**0.5, -np.inf)
        weights = np.nan_to_num(special.softmax(scores, -1))
        moved = (self.sum_slack(q, size) @ abs(k_wide.mT)).max(-1, keepdims=True) / size**0.5
        share = np.expm1(2 * moved) + (16 + keys**0.5) * self.precision(q)
        if random.random() < 0.3:
            (k, v), options["block_table"] = self.paged(k, v)
            options.setdefault("lengths", np.full(batch, keys))
        value = ops.attention(q.value, k.value, v.value, **options)
        return self.pair(value, weights @ v_wide, share * (weights @ abs(v_wide)), 1)

    def paged(self, *caches):
        """Their blocks, shuffled, and the table that finds them."""
        batch, heads, keys, _ = caches[0].array.shape
        page = math.gcd(keys, self.random.choice([3, 8, 120]))
        table = self.numbers.permutation(batch * keys // page)
        blocks = (c.array.swapaxes(1, 2).reshape(len(table), page, heads, -1) for c in caches)
        shuffled = [self.given(each[table.argsort()]) for each in blocks]
        return shuffled, self.given(table.reshape(batch, -1)).value

    def visibility(self, batch, queries, keys):
        """Options of attention, and which keys they show to which queries."""
        random, position = self.random, np.full(batch, keys - queries)
        options = {"causal": random.random() < 0.5, "window": random.choice([None, None, 3, 50])}
        seen = np.ones((batch, 1, queries, keys), bool)
        if random.random() < 0.3:
            mask = self.given(self.numbers.random((queries, keys)) < 0.8)
            options["mask"], seen = mask.value, seen & mask.array
        if random.random() < 0.3:
            lengths = self.given(self.numbers.integers(0, keys + 1, batch))
            options["lengths"] = lengths.value
            seen = seen & (np.arange(keys) < lengths.array.reshape(-1, 1, 1, 1))
        if random.random() < 0.3:
            position = self.numbers.integers(0, keys, batch)
            options["position"] = self.given(position).value
        distance = position.reshape(-1, 1, 1, 1) + np.arange(queries)[:, None] - np.arange(keys)
        is_near = abs(distance) < (options["window"] or np.inf)
        return options, seen & is_near & ((distance >= 0) | (not options["causal"]))
