"""A TensorFlow spec on opgraph and on TensorFlow: readiness, agreement and speed.

It needs TensorFlow, and room in the temporary folder for the frozen graph.
"""

import argparse
import functools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, node_def_pb2

import opgraph as og
from limits import Limits
from opgraph.importers.tensorflow.variables import VARIABLES
from rounds import Contestant, Task, format_time, speed_up, take_turns

SEED = 2026
TOLERANCE = 1e-3
NAN_SOURCES = ("Log", "Rsqrt", "Pow", "Prod")

Arrays = dict[str, np.ndarray]
Nodes = dict[str, node_def_pb2.NodeDef]


def feeds_of(inputs: dict[str, og.TensorDesc], batch: int) -> dict[str, np.ndarray]:
    random, feeds = np.random.default_rng(SEED), {}
    for name, desc in inputs.items():
        shape = [size if isinstance(size, int) else batch for size in desc.shape]
        drawn = (
            random.uniform(0.1, 1, shape)
            if desc.dtype.kind == "f"
            else random.integers(10, size=shape)
        )
        feeds[name] = drawn.astype(desc.dtype)
    return feeds


def first_run(spec: Path) -> float:
    """Returns this process's peak, in GB."""
    model = og.load(spec, seed=SEED)
    model.compile().run(feeds_of(model.inputs, 1))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def report_readiness(spec: Path) -> None:
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        peak = pool.submit(first_run, spec).result()
        seconds = time.perf_counter() - start
    print(f"A new process is ready at batch 1 in {seconds:.1f} s, and peaks at {peak:.2f} GB")


def freeze(spec: Path, model: og.Model, path: Path) -> Nodes:
    """Write the live nodes with the model's weights. Returns the spec's nodes by name."""
    graph = meta_graph_pb2.MetaGraphDef.FromString(spec.read_bytes()).graph_def
    frozen = graph_pb2.GraphDef(versions=graph.versions)
    aliases = model.builder.aliases
    for node in graph.node:
        if f"{node.name}:0" not in aliases:
            continue
        if node.op in VARIABLES:
            constant = frozen.node.add(name=node.name, op="Const")
            tensor = constant.attr["value"].tensor
            constant.attr["dtype"].type = tensor.dtype = node.attr["dtype"].type
            tensor.tensor_shape.CopyFrom(node.attr["shape"].shape)
            tensor.tensor_content = model.builder.constants[aliases[f"{node.name}:0"]].tobytes()
        else:
            frozen.node.append(node)
    path.write_bytes(frozen.SerializeToString())
    return {node.name: node for node in graph.node}


def open_session(frozen: Path, rewrites: bool = True):
    import tensorflow as tf  # slow and large, so not in opgraph's processes

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(frozen.read_bytes()), name="")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not rewrites
    return tf.compat.v1.Session(graph=graph, config=config)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return np.inf
    wide = expected.astype(np.float64)
    error = np.linalg.norm(found - wide) / max(np.linalg.norm(wide), np.finfo(np.float32).tiny)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def compare_twice(spec: Path, model: og.Model, frozen: Path, nodes: Nodes, batch: int) -> bool:
    """Random weights can give NaN. To reach what lies behind it, its sources are then fed."""
    feeds = feeds_of(model.inputs, batch)
    with open_session(frozen, rewrites=False) as session:
        print(f"At batch {batch}:")
        agrees, spoilt = compare(model, session, nodes, feeds)
        cuts = [name for name in spoilt if nodes[name.partition(":")[0]].op in NAN_SOURCES]
        if not cuts:
            return agrees
        print(f"With {len(cuts)} non-finite results of {', '.join(NAN_SOURCES)} fed instead:")
        feeds |= feeds_of({name: og.TensorDesc.of(spoilt[name]) for name in cuts}, batch)
        outputs = [*model.outputs, *(name for cut in cuts for name in sources_of(cut, nodes))]
        mended = og.load(spec, inputs=feeds, outputs=outputs, weights=frozen)
        return compare(mended, session, nodes, feeds)[0] and agrees


def sources_of(tensor: str, nodes: Nodes) -> list[str]:
    return [name if ":" in name else f"{name}:0" for name in nodes[tensor.partition(":")[0]].input]


def compare(model: og.Model, session, nodes: Nodes, feeds: Arrays) -> tuple[bool, Arrays]:
    """Whether the finite tensors agree, and TensorFlow's values of the others."""
    given = model.builder.constants.keys() | model.inputs.keys()
    computed = [name for name, tensor in model.builder.aliases.items() if tensor not in given]
    feeds = {name: feeds[name] for name in model.inputs}
    expected = dict(zip(computed, map(np.asarray, session.run(computed, feeds)), strict=True))
    spoilt = {name: array for name, array in expected.items() if not np.isfinite(array).all()}
    finite = [name for name in computed if name not in spoilt]
    # Keeping a tensor stops it from being fused away, so a second program keeps only the last ones.
    read = {source for name in finite for source in sources_of(name, nodes)}
    print(f"  {len(finite)} of {len(computed)} computed tensors are finite")
    agrees = bool(finite)
    for title, kept in (("all", finite), ("the last", [n for n in finite if n not in read])):
        found = model.compile(keep=kept).run(feeds)
        errors = {name: relative_error(found[name], expected[name]) for name in kept}
        worst = max(errors, key=errors.__getitem__)
        apart = sum(error > TOLERANCE for error in errors.values())
        print(
            f"  keeping {title} {len(kept)}: in relative norm the mean error is "
            f"{np.mean([*errors.values()]):.1e}, and the worst {errors[worst]:.1e} at {worst}; "
            f"{apart} over {TOLERANCE}"
        )
        agrees &= not apart
    found = model.compile(keep=spoilt).run(feeds)
    unlike = Counter(
        nodes[name.partition(":")[0]].op
        for name, array in spoilt.items()
        if not np.array_equal(np.isfinite(found[name]), np.isfinite(array))
    )
    print(f"  of the other {len(spoilt)}, non-finite in other places than ours: {dict(unlike)}")
    return agrees, spoilt


def tasks_of(run, inputs: dict[str, og.TensorDesc], batches: list[int]) -> dict[str, Task]:
    runs = {str(batch): functools.partial(run, feeds_of(inputs, batch)) for batch in batches}
    for each in runs.values():
        each()
    return {name: Task(each, lambda each=each: [*each().values()]) for name, each in runs.items()}


def load_opgraph(spec: Path, batches: list[int]) -> dict[str, Task]:
    program = og.load(spec, seed=SEED).compile()
    return tasks_of(program.run, program.inputs, batches)


def load_tensorflow(frozen: Path, inputs, outputs, batches: list[int]) -> dict[str, Task]:
    run = functools.partial(open_session(frozen).run, {name: name for name in outputs})
    return tasks_of(run, inputs, batches)


def race(loaders: list, rounds: int, limits: Limits) -> None:
    field = []
    try:
        for load in loaders:
            field.append(Contestant(load))
            field[-1].wait_until_loaded()
        take_turns(field, rounds, seconds=1)
        ours, theirs = field
        print("| Batch | opgraph | TensorFlow | Speed-up (quartiles) |\n|---|---|---|---|")
        for task in ours.tasks:
            low, middle, high = speed_up(ours.rounds[task], theirs.rounds[task])
            times = " | ".join(format_time(each.seconds(task)) for each in field)
            print(f"| {task} | {times} | {middle:.2f} ({low:.2f} to {high:.2f}) |")
        print(f"Memory read bandwidth: {limits.gigabytes_per_second():.0f} GB/s")
    finally:
        for contestant in field:
            contestant.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 1024])
    parser.add_argument("--rounds", type=int, default=5, help="under 2 leaves out the timing")
    parser.add_argument("--compare", type=int, nargs="*", default=[4], metavar="BATCH")
    options = parser.parse_args()
    report_readiness(options.spec)
    with tempfile.TemporaryDirectory() as folder:
        model, frozen = og.load(options.spec, seed=SEED), Path(folder, "frozen.pb")
        nodes = freeze(options.spec, model, frozen)
        verdicts = [
            compare_twice(options.spec, model, frozen, nodes, batch) for batch in options.compare
        ]
        if options.rounds > 1:
            theirs = functools.partial(
                load_tensorflow, frozen, model.inputs, [*model.outputs], options.batches
            )
            ours = functools.partial(load_opgraph, options.spec, options.batches)
            race([ours, theirs], options.rounds, Limits(Path(folder), len(os.sched_getaffinity(0))))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
