"""Loaded models whose graph depends on their feeds.

A file's graph is normally read once, with named sizes. It is read again, and compiled again, for
feeds that it does not cover: when an input's values decide a shape, an axis or a branch, when
algebra cannot decide something about a size, and when sizes that share a name turn out to differ.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from opgraph import ops
from opgraph.errors import ArgumentError, GraphError, ShapeError, SizeConflictError, require_type
from opgraph.importers.resolver import UndecidedError
from opgraph.importers.source import Assumptions, Source
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.graph import Graph, as_names
from opgraph.ir.origin import blame_call
from opgraph.model import Model
from opgraph.runtime.bound import BoundProgram
from opgraph.runtime.pending import PendingRun
from opgraph.runtime.program import Arrays, Program

_CACHED_VARIANTS = 16


class LoadedModel(Model):
    """What `og.load` returns."""

    def __init__(self, source: Source) -> None:
        self.file = source.file
        self._source = source
        self._undecided: UndecidedError | None = None
        try:
            try:
                self._read(Assumptions())
            except ShapeError:  # perhaps only because of a misleading name
                self._read(Assumptions(trusts_names=False))
        except UndecidedError as undecided:
            self._undecided = UndecidedError(*undecided.inputs)
        self._as_read = self._extent()

    @property
    def is_decided(self) -> bool:
        """Whether it has one graph for all feeds."""
        return self._undecided is None

    @property
    def inputs(self) -> Mapping[str, TensorDesc]:
        return self._source.declared_inputs if self._undecided else super().inputs

    @property
    def unranked_inputs(self) -> list[str]:
        """Those that `inputs` lacks, since the file does not give their rank."""
        return [name for name in self._source.inputs if name not in self.inputs]

    @property
    def outputs(self) -> Mapping[str, TensorDesc]:
        return self._source.declared_outputs if self._undecided else super().outputs

    @property
    def graph(self) -> Graph:
        self._require_decided()
        return super().graph

    def tensor(self, name: str) -> ops.Value:
        self._require_decided()
        return super().tensor(name)

    @blame_call("specialize")
    def specialize(self, feeds: Arrays, sizes: Mapping[str, int] | None = None) -> Model:
        """The model for these feeds. Only the inputs that decide the graph need be among them.

        Where just their shapes do, values for the named sizes can stand in for them.
        """
        require_type(feeds, Mapping, "a dict of feeds")
        if unknown := feeds.keys() - self._source.inputs.keys():
            raise ArgumentError(
                f"expected names among {list(self._source.inputs)}, found {unknown}"
            )
        bindings = Bindings(sizes or {})
        descs = {n: desc.substitute(bindings) for n, desc in self._source.declared_inputs.items()}
        shapes = {n: d.static_shape for n, d in descs.items() if d.is_static and n not in feeds}
        return _Needs(self._source).satisfy(feeds, self._source.model, shapes)

    def compile(self, backend: str = "cpu", **options: Any) -> Program:
        source = self._source
        with blame_call("compile"):  # later variants must see what this call saw
            options |= {name: as_names(options.get(name) or ()) for name in ("keep", "skip")}
        if self._undecided:
            self._require_decided(unless=self._extent() == self._as_read)
            trial = _check_options(backend, options)
            options["precision"] = trial.precision
            return VariantProgram(source, None, backend, options, trial)
        program = super().compile(backend, **options)
        options["precision"] = program.precision
        names = [
            dim for desc in self.inputs.values() for dim in desc.shape if not isinstance(dim, int)
        ]
        if len(set(names)) == len(names) or self._extent() != self._as_read:
            return program
        return VariantProgram(source, program, backend, options, program)

    def __str__(self) -> str:
        return repr(self) if self._undecided else super().__str__()

    def _repr_svg_(self) -> str | None:
        return None if self._undecided else super()._repr_svg_()

    def _read(self, assumptions: Assumptions) -> None:
        super().__init__(self._source.name)
        self._source.read(self, assumptions)

    def _extent(self) -> tuple[int, ...]:
        """It changes if the user builds on the model, which the file then no longer describes."""
        return len(self.builder.descs), len(self._outputs)

    def _require_decided(self, unless: bool = False) -> None:
        if self._undecided and not unless:
            names = self._undecided.inputs
            cause = (
                f"the values of {', '.join(map(repr, names))}" if names else "its inputs' shapes"
            )
            raise GraphError(
                f"the graph of {self.name!r} depends on {cause}; "
                "compile and run it, or call model.specialize(feeds) first"
            )


def _compile_again(source: Source, backend: str, options: Mapping[str, Any]) -> Program:
    return LoadedModel(source).compile(backend, **options)


def _check_options(backend: str, options: Mapping[str, Any]) -> Program:
    """Refuse bad options now, by compiling a trivial model with them."""
    model = Model()
    model.output("y", model.constant(0))
    return model.compile(backend, **{**options, "keep": ()})


class _NoGeneralProgramError(GraphError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class _Needs:
    """What has turned out to decide a file's graph. It only grows."""

    def __init__(self, source: Source, trusts_names: bool = True) -> None:
        self._source, self._trusts_names = source, trusts_names
        self._values: tuple[str, ...] = ()
        self._shapes: tuple[str, ...] = ()

    def values_in(self, feeds: Arrays) -> tuple[tuple[str, tuple[int, ...], bytes], ...]:
        return tuple(self._source.host_value(name, feeds) for name in self._values)

    def satisfy[Result](
        self,
        feeds: Arrays,
        make: Callable[[Assumptions], Result],
        known: Mapping[str, tuple[int, ...]],
    ) -> Result:
        """`known` has the shapes of inputs that are not among the feeds."""
        source = self._source
        while True:
            values = self.values_in(feeds)
            shapes = tuple(
                (name, known[name] if name in known else source.shape(name, feeds))
                for name in self._shapes
            )
            try:
                return make(Assumptions(values, shapes, self._trusts_names))
            except UndecidedError as undecided:
                self._values = tuple(dict.fromkeys([*self._values, *undecided.inputs]))
                if not undecided.inputs:
                    assert not shapes, "with actual shapes every size is a number"
                    self._shapes = tuple(source.inputs)


class VariantProgram(Program):
    """Runs each call on the program that suits its feeds. The rest goes to the general one."""

    def __init__(
        self,
        source: Source,
        general: Program | None,
        backend: str,
        options: Mapping[str, Any],
        like: Program,
    ) -> None:
        def make(assumptions: Assumptions) -> Program:
            return source.model(assumptions).compile(backend, **options)

        self._recipe = source, backend, {**options, "memory": None}
        self._general, self.memory, self.precision = general, like.memory, like.precision
        self._needs = _Needs(source, trusts_names=False)
        self._variants = functools.lru_cache(_CACHED_VARIANTS)(make)
        self.inputs = general.inputs if general else dict(source.declared_inputs)
        self.outputs = general.outputs if general else dict(source.declared_outputs)

    def run(self, feeds: Arrays, **options: Any) -> dict[str, Any]:
        return self._dispatch(feeds, lambda program: program.run(feeds, **options))

    def run_async(self, feeds: Arrays, **options: Any) -> PendingRun:
        return self._dispatch(feeds, lambda program: program.run_async(feeds, **options))

    def bind(self, feeds: Arrays, **options: Any) -> BoundProgram:
        bound = self._dispatch(feeds, lambda program: program.bind(feeds, **options))
        feeds = dict(feeds)
        if values := self._needs.values_in(feeds):
            bound.require_unchanged([name for name, _, _ in values], feeds)
        return bound

    def profile(self, feeds: Arrays, *, state: Arrays | None = None) -> list[tuple[str, float]]:
        return self._dispatch(feeds, lambda program: program.profile(feeds, state=state))

    def trim(self) -> int:
        self._variants.cache_clear()
        return self._general.trim() if self._general else self.memory.trim()

    def _dispatch[Result](self, feeds: Arrays, action: Callable[[Program], Result]) -> Result:
        if self._general:
            try:
                return action(self._general)
            except SizeConflictError:
                pass
        return action(self._needs.satisfy(feeds, self._variants, {}))

    def __reduce__(self) -> tuple[Any, ...]:
        return _compile_again, self._recipe

    def __getattr__(self, name: str) -> Any:
        if name == "_general" or name.startswith("__"):
            raise AttributeError(name)
        if self._general is None:
            raise _NoGeneralProgramError(
                "this program depends on its feeds; compile model.specialize(feeds)"
            )
        return getattr(self._general, name)

    def __repr__(self) -> str:
        own = f"<Program, {self.precision} precision: {self.inputs} -> {self.outputs}>"
        return repr(self._general) if self._general else own
