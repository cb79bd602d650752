"""One damaged model file. It must raise an OpGraphError, or give what other engines give."""

import copy
import math
import tempfile
from pathlib import Path
from random import Random

import numpy as np
from google.protobuf import text_format

import opgraph as og
from fuzzing import onnx_specimens, peers, tensorflow_specimens
from fuzzing.damage import damage_bytes, damage_field, words_of
from fuzzing.fences import HeapMemory
from support import FLOATS

MOST_FED_ELEMENTS = 1 << 20
SPECIMENS = {"onnx": onnx_specimens.specimens(), "tensorflow": tensorflow_specimens.specimens()}
WORDS = {kind: words_of(found) for kind, found in SPECIMENS.items()}


def damaged(random, kind):
    """A file's suffix and content, which is not that of the specimen."""
    original = random.choice(SPECIMENS[kind])
    suffix = {"ModelProto": ".onnx", "GraphDef": ".pb"}.get(type(original).__name__, ".spec")
    suffix = ".pbtxt" if suffix == ".pb" and random.random() < 0.1 else suffix

    def serialized(message):
        if suffix == ".pbtxt":
            return text_format.MessageToBytes(message)
        return message.SerializeToString(deterministic=True)

    content = intact = serialized(original)
    while content == intact:
        count = random.choice([1, 1, 1, 2, 3])
        if random.random() < 0.25:
            for _ in range(count):
                content = damage_bytes(random, content)
        else:
            message = copy.deepcopy(original)
            for _ in range(count):
                if message.ByteSize():
                    damage_field(random, message, WORDS[kind])
            content = serialized(message)
    return suffix, content


def feeds_for(model, numbers):
    """None if they would be too large."""
    feeds = {}
    for name, desc in model.inputs.items():
        shape = [
            n if isinstance(n, int) else onnx_specimens.SIZES.get(str(n), 2) for n in desc.shape
        ]
        if math.prod(n or 1 for n in shape) > MOST_FED_ELEMENTS:
            return None
        is_float = desc.dtype in FLOATS
        array = numbers.standard_normal(shape) if is_float else numbers.integers(0, 2, shape)
        feeds[name] = np.asarray(array).astype(desc.dtype)
    return feeds


def check(seed, case):
    random, kind = Random(seed), "tensorflow" if seed % 2 else "onnx"
    suffix, content = damaged(random, kind)
    case.keep(f"{seed}{suffix}", content)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{suffix}")
        path.write_bytes(content)
        try:
            model = og.load(path, **({"seed": 0} if suffix == ".spec" else {}))
            program = model.compile(memory=HeapMemory(), threads=2)
            if (feeds := feeds_for(model, np.random.default_rng(seed))) is None:
                return case.count(f"{kind} compiled, but is too large to feed")
            outputs = program.run(feeds)
        except og.OpGraphError as error:
            case.show(error)
            return case.count(f"{kind} refused")
    case.show(feeds, outputs)
    case.count(f"{kind} ran")
    return peers.compare(suffix, content, model, feeds, outputs, case)
