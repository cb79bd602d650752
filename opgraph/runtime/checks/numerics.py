"""Looking for NaN and infinity in the user's tensors as a run makes them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import attrs

from opgraph.errors import NumericsError
from opgraph.runtime.checks.alarm import Alarm
from opgraph.runtime.checks.arguments import argument_bytes
from opgraph.runtime.checks.culprits import Culprit, Search, Sighting
from opgraph.runtime.checks.describing import Extent, describe_culprit, extent_of
from opgraph.runtime.checks.replaying import swallowed
from opgraph.runtime.checks.watching import Watch, Watched
from opgraph.runtime.execution import Execution
from opgraph.runtime.host_steps import StridedMemory


class NumericsCheck:
    """For one run. It keeps a copy of each tensor while that may help to explain a later one."""

    def __init__(self, execution: Execution, watch: Watch) -> None:
        self._execution, self._watch = execution, watch
        self._sightings: dict[str, Sighting] = {}
        self._extents: dict[str, Extent] = {}
        self.alarm: Alarm | None = None
        """For the first culprit so far."""
        self._position = math.inf
        plan = execution.plan
        for number, buffer in enumerate(plan.program.schedule.external):
            if buffer.kind != "output":
                shape, dtype = plan.arrays[number]
                values = argument_bytes(execution, number).view(dtype).reshape(shape)
                self._sightings[buffer.name] = Sighting(values)
                self._extents[buffer.name] = extent_of(values)

    def inspect(self, step: int) -> Alarm | None:
        """Steps are not in the nodes' order, so an alarm waits until none can come before it."""
        watch = self._watch
        for watched in watch.by_step[step]:
            self._look_at(watched)
        if self.alarm is None or step + 1 == self._execution.step_count:
            return self.alarm
        unexplained = (sighting.earliest for sighting in self._sightings.values())
        is_first = min([watch.earliest_after[step], *unexplained]) >= self._position
        return self.alarm if is_first else None

    def _look_at(self, watched: Watched) -> None:
        plan, name = self._execution.plan, watched.name
        slot, offset = plan.address(watched.place)
        address, dtype = self._execution.native.slots[slot] + offset, watched.place.desc.dtype
        memory = StridedMemory(plan.program.device, address, *plan.geometry(watched.place), dtype)
        values = memory.read()
        sighting = Sighting(values, (address, values.nbytes))
        sources = {each: self._sightings[each] for each in watched.sources}
        low, high = self._extents[name] = extent_of(values)
        if watched.inner and self._may_come_first(watched, sources):
            self._look_inside(watched, sighting, sources)
        if not (math.isfinite(low) and math.isfinite(high)):
            sighting.suspect(watched, sources)
            if self._matters(name, high) and self._may_come_first(watched, sources):
                self._explain(name, sighting)
        for source in watched.sources:
            if self._watch.last_reader[source] is watched:
                del self._sightings[source]
        if name in self._watch.last_reader:
            self._sightings.setdefault(name, sighting)

    def _may_come_first(self, watched: Watched, sources: Mapping[str, Sighting]) -> bool:
        return min([watched.earliest, *(s.earliest for s in sources.values())]) < self._position

    def _look_inside(
        self, watched: Watched, seen: Sighting, sources: Mapping[str, Sighting]
    ) -> None:
        held = {name: source.values for name, source in sources.items()}
        for name, values in swallowed(self._watch, watched, held, seen.values).items():
            sighting = Sighting(values, seen.memory)
            sighting.suspect(attrs.evolve(watched, name=name), sources)
            self._explain(name, sighting)

    def _matters(self, name: str, highest: float) -> bool:
        """-inf is how masks work, so it counts only in a result, or once it leads to worse."""
        is_worse = not highest < math.inf
        return name in self._watch.results or (is_worse and name not in self._watch.passed_on)

    def _explain(self, name: str, sighting: Sighting) -> None:
        search = Search(self._watch, name, sighting)
        culprit = search.first_culprit()
        if culprit is None:
            return
        if culprit.position < self._position:
            self._position = culprit.position
            self.alarm = self._alarm(culprit, search, search.seen_in.get(culprit.tensor, sighting))
        sighting.dismiss()

    def _alarm(self, culprit: Culprit, search: Search, seen: Sighting) -> Alarm:
        watch, watched, execution = self._watch, seen.watched, self._execution
        assert watched
        step, label = watched.step, watch.label(watched.name)
        text = describe_culprit(watch, culprit, search.values, self._extents)
        text += f"\n  seen in {label} after step {step}, {execution.plan.steps[step]}"
        memory = *seen.memory, execution.tensor_id(watched.place.buffer)
        return Alarm(NumericsError, culprit.kind, culprit.origins, text, step, *memory)
