"""Random damage to a protobuf message, and to the bytes of a file."""

import math
from contextlib import suppress

import numpy as np

SMALL = [0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, -3, -7]
HUGE = [255, 1000, 65536, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.3, 2.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]


def places(message):
    """(owner, field, position) of every value that is set. A single value's position is None."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.GetOptions().map_entry:
            items = sorted(value.items())  # a map has no order of its own
        else:
            items = list(enumerate(value)) if field.is_repeated else [(None, value)]
        for position, item in items:
            yield message, field, position
            if hasattr(item, "ListFields"):
                yield from places(item)


def value_at(owner, field, position):
    value = getattr(owner, field.name)
    return value if position is None else value[position]


def other_integer(random, old):
    return random.choice(random.choice([SMALL, SMALL, HUGE, [old - 1, old + 1, -old, 2 * old]]))


def other_bytes(random, old):
    """One element of a tensor's content changes."""
    dtype = np.dtype(random.choice(["i4", "i4", "i8", "f4"]))
    at = random.randrange(len(old) // dtype.itemsize or 1) * dtype.itemsize
    number = random.choice(FLOATS) if dtype.kind == "f" else other_integer(random, 1)
    return old[:at] + np.array(number).astype(dtype).tobytes() + old[at + dtype.itemsize :]


def weight_of(owner, field, position):
    """Most damage to structure, names and types is refused at once, which tests little."""
    if hasattr(value_at(owner, field, position), "ListFields") or field.name in ("name", "output"):
        return 1
    if field.name in (
        "i",
        "ints",
        "f",
        "floats",
        "b",
        "int64_data",
        "float_data",
        "tensor_content",
    ):
        return 25
    return 10 if field.name in ("op", "op_type", "s", "raw_data") else 3


def damage_field(random, message, words):
    """`words` has, by the name of a field, the texts that other files have there."""
    found = list(places(message))
    ((owner, field, position),) = random.choices(found, [weight_of(*p) for p in found])
    old, container = value_at(owner, field, position), getattr(owner, field.name)
    if hasattr(old, "ListFields") or random.random() < 0.1:
        if position is None:
            owner.ClearField(field.name)
        elif isinstance(position, int) and random.random() < 0.5:
            container.append(old)
        else:
            del container[position]
        return
    if isinstance(old, str | bytes) and field.name in words:
        own = [value_at(*p) for p in found if p[1].name in ("name", "output")]
        own = [name for name in own if isinstance(name, str)]
        new = random.choice(own * (field.name == "input") or words[field.name])
    elif isinstance(old, bytes):
        new = other_bytes(random, old)
    elif isinstance(old, bool):
        new = not old
    elif isinstance(old, float):
        new = random.choice(FLOATS)
    else:
        is_code = field.enum_type or field.name.endswith(("type", "version"))
        new = random.randrange(26) if is_code else other_integer(random, old)
    with suppress(ValueError):  # the field cannot hold it
        if position is None:
            setattr(owner, field.name, new)
        else:
            container[position] = new


def words_of(messages):
    words = {}
    for message in messages:
        for place in places(message):
            if isinstance(value := value_at(*place), str) or place[1].name == "s":
                words.setdefault(place[1].name, set()).add(value)
    return {name: sorted(texts) for name, texts in words.items()}


def damage_bytes(random, content):
    at, length = random.randrange(len(content) + 1), random.choice([1, 1, 2, 8, 40])
    before, after = content[:at], content[at:]
    return before + random.choice(
        [
            *[bytes(byte ^ 1 << random.randrange(8) for byte in after[:1]) + after[1:]] * 4,
            *[random.randbytes(1) + after[1:]] * 2,
            b"\xff" * length + after[length:],
            random.randbytes(length) + after,
            after[:length] + after,
            after[length:],
            b"",
        ]
    )
