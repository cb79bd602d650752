"""What a child tells its supervisor about the case in hand, in ways that outlast a crash."""

import contextlib
import multiprocessing
from pathlib import Path

KEPT = Path("build/fuzzed")


class Case:
    def __init__(self, is_shown):
        self._is_shown, self._labels = is_shown, []
        self._seed, self._in_peer = (multiprocessing.RawValue("q") for _ in range(2))
        self._reader, self._writer = multiprocessing.Pipe(duplex=False)

    @property
    def seed(self):
        return self._seed.value

    @property
    def is_in_peer(self):
        return bool(self._in_peer.value)

    def begin(self, seed):
        self._seed.value, self._in_peer.value, self._labels = seed, False, []

    def end(self):
        self._writer.send(set(self._labels))

    def count(self, *labels):
        """The summary says how many cases had each label."""
        self._labels += labels

    def counted(self):
        while self._reader.poll():
            yield from self._reader.recv()

    def show(self, *things):
        if self._is_shown:
            print(*things, sep="\n", flush=True)

    def keep(self, name, content):
        if self._is_shown:
            KEPT.mkdir(parents=True, exist_ok=True)
            (KEPT / name).write_bytes(content)
            self.show(f"the file is {KEPT / name}")

    @contextlib.contextmanager
    def in_peer(self):
        """Another engine's crash is no failure of ours."""
        self._in_peer.value = True
        try:
            yield
        finally:
            self._in_peer.value = False
