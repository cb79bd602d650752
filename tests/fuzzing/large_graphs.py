"""Random graphs that are all large enough for threads, so that TSan has something to watch."""

import functools

from fuzzing import graphs
from fuzzing.wide_graphs import WIDTHS, WideGraph


class LargeGraph(WideGraph):
    def first_shape(self):
        choice, between = self.random.choice, self.random.randint
        shapes = {
            "rows": [between(20, 150), choice([96, 130, 257, 700])],
            "tall": [between(300, 1500), choice(WIDTHS[2:8])],
            "long": [between(2, 9), between(4000, 9000)],
            "image": [1, choice(WIDTHS[1:6]), between(12, 25), between(12, 25)],
            "heads": [between(1, 2), 4, between(20, 90), choice(WIDTHS[3:8])],
        }
        self.theme = choice(list(shapes))
        return shapes[self.theme]


check = functools.partial(graphs.check, kind=LargeGraph)
