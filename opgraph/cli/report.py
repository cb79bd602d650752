"""The text that `opgraph inspect` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from opgraph.formatting import Rows, format_bytes, table
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import Graph, Node
from opgraph.ir.text import printable, tally
from opgraph.pictures.labels import members, short_name
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program


def write_report(graph: Graph, program: Program, plan: Plan, defaulted: Collection[str]) -> str:
    """`graph` is the model before compilation. `defaulted` names the sizes that nobody chose."""
    # One node of a file may have become several of ours, which then share its origin.
    origins = dict.fromkeys(origin for node in graph.nodes for origin in node.origins)
    nodes = program.graph.nodes
    hosts = [(name, f"sizes {', '.join(sizes)}") for name, sizes in graph.host_inputs.items()]
    sizes = [
        (name, f"{size} (by default; set it with --size)" if name in defaulted else size)
        for name, size in plan.bindings.sizes.items()
    ]
    sections: Mapping[str, Rows] = {
        "Inputs": [*program.inputs.items(), *hosts],
        "State": [*program.states.items()],
        "Outputs": [*program.outputs.items()],
        f"Operations before compilation: {len(origins)}": _counts(each.kind for each in origins),
        f"Operations after compilation: {len(nodes)}": _counts(
            short_name(node.operation) for node in nodes
        ),
        "Fused": _fusions(nodes),
        "On the host": [(each.node, each.reason) for each in program.placement.moved],
        "Copies for the host": [
            (each.tensor, each.desc, f"to the {each.to}") for each in program.placement.copies
        ],
        "Sizes": sizes,
        "Memory": _memory(program, plan),
    }
    blocks = [printable(program.title)]
    blocks += [f"{title}\n{table(rows)}" for title, rows in sections.items() if rows]
    return "\n\n".join(blocks)


def _counts(names: Iterable[str]) -> Rows:
    return [(count, name) for name, count in Counter(names).most_common()]


def _fusions(nodes: Iterable[Node]) -> Rows:
    """One row for each pattern, as a deep model repeats a few of them many times."""
    patterns: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        if len(node.origins) > 1 or members(node.operation):
            kinds = tally(origin.kind for origin in node.origins)
            patterns.setdefault((short_name(node.operation), kinds), []).append(node)
    return [
        (len(found), name, f"from {kinds} (first at {found[0].name!r})")
        for (name, kinds), found in sorted(patterns.items(), key=lambda item: -len(item[1]))
    ]


def _memory(program: Program, plan: Plan) -> Rows:
    def total(descs: Mapping[str, TensorDesc]) -> str:
        return format_bytes(sum(plan.bindings.number(desc.nbytes) for desc in descs.values()))

    arena = f"{format_bytes(plan.arena_bytes)} (at most {format_bytes(plan.check())} alive at once)"
    on_host = f" ({len(plan.host_steps)} on the host)" if plan.host_steps else ""
    return [
        ("weights", format_bytes(program.weight_bytes)),
        ("arena", arena),
        ("inputs", total(program.inputs)),
        *([("state", total(program.states))] if program.states else []),
        ("outputs", total(program.outputs)),
        ("steps", f"{len(plan.launches)}{on_host}"),
    ]
