"""The processes that a model is spread over, and moving arrays between them."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, BackendError, CommunicationError, require_type
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array

_DATA, _FAREWELL = 0, 1
_LABEL = np.dtype("S512")
_LAUNCHERS_VARIABLES = ("PMI_RANK", "PMIX_RANK")


class Group:
    """The ranks of an mpi4py communicator, by default all. Each of them must make the Group.

    Every exchange starts with a label, which the ranks compare: MPI itself would answer a wrong
    shape or dtype with garbage. A rank that exits says so, and those waiting for it raise.
    """

    def __init__(self, communicator: Any = None) -> None:
        self._mpi = mpi = _import_mpi()
        given = mpi.COMM_WORLD if communicator is None else communicator
        require_type(given, mpi.Intracomm, "an mpi4py communicator")
        self._channel = given.Dup()
        self.rank: int = given.rank
        self.size: int = given.size
        neighbours = given.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank: int = neighbours.rank
        """Among the ranks on this machine."""
        self.local_size: int = neighbours.size
        neighbours.Free()
        self._process, self._lock, self._is_broken = os.getpid(), threading.Lock(), False
        self._finished = np.zeros(self.size, np.int64)  # the exchanges with each rank
        self._last_words = np.zeros(self.size, np.int64)  # and its own count, once it has ended
        self._farewells = [
            self._channel.Irecv(self._last_words[rank : rank + 1], rank, _FAREWELL)
            for rank in range(self.size)
        ]
        if not _groups:
            atexit.register(_leave_groups)
        _groups.append(self)

    @classmethod
    def if_launched(cls) -> Group | None:
        """All ranks under `mpiexec` or `srun`. Otherwise None, and MPI need not be installed."""
        return cls() if any(name in os.environ for name in _LAUNCHERS_VARIABLES) else None

    def require_rank(self, rank: object, what: str) -> None:
        if not (isinstance(rank, int | np.integer) and 0 <= rank < self.size):
            raise ArgumentError(f"expected {what} from 0 to {self.size - 1}, found {rank!r}")

    def all_reduce(self, label: str, x: Array, reduction: str) -> Array:
        result = np.empty(x.shape, x.dtype)
        with self._collective(label, x) as everyone:
            operation = getattr(self._mpi, reduction.upper())
            self._wait(self._channel.Iallreduce(x.ravel(), result, operation), everyone)
        return result

    def reduce_scatter(self, label: str, parts: Array, reduction: str) -> Array:
        result = np.empty(parts.shape[1:], parts.dtype)
        with self._collective(label, parts) as everyone:
            start, operation = self._channel.Ireduce_scatter_block, reduction.upper()
            flat = parts.ravel()
            self._wait(start(flat, result, getattr(self._mpi, operation)), everyone)
        return result

    def all_gather(self, label: str, x: Array) -> Array:
        parts = np.empty((self.size, *x.shape), x.dtype)
        with self._collective(label, x) as everyone:
            self._wait(self._channel.Iallgather(_bytes(x), _bytes(parts)), everyone)
        return parts

    def all_to_all(self, label: str, parts: Array) -> Array:
        received = np.empty(parts.shape, parts.dtype)
        with self._collective(label, parts) as everyone:
            self._wait(self._channel.Ialltoall(_bytes(parts), _bytes(received)), everyone)
        return received

    def broadcast(self, label: str, x: Array, root: int) -> Array:
        result = np.array(x, order="C")
        with self._collective(label, x) as everyone:
            self._wait(self._channel.Ibcast(_bytes(result), root), everyone)
        return result

    def send(self, x: Array, destination: int) -> None:
        """It always waits for the receiver, so that no model works only while it is small."""
        with self._exchange([destination]):
            for part in (np.array(str(TensorDesc.of(x)), _LABEL), x):
                self._wait(self._channel.Issend(_bytes(part), destination, _DATA), [destination])

    def receive(self, desc: TensorDesc, source: int) -> Array:
        label, result = np.empty((), _LABEL), np.empty(desc.static_shape, desc.dtype)
        with self._exchange([source]):
            self._wait(self._channel.Irecv(_bytes(label), source, _DATA), [source])
            if (sent := label.item().decode()) != str(desc):
                raise CommunicationError(f"expected {desc} from rank {source}, found {sent}")
            self._wait(self._channel.Irecv(_bytes(result), source, _DATA), [source])
        return result

    @contextlib.contextmanager
    def _collective(self, label: str, x: Array) -> Iterator[Sequence[int]]:
        everyone, labels = range(self.size), np.empty(self.size, _LABEL)
        own = np.array(f"{label} of {TensorDesc.of(x)}", _LABEL)
        with self._exchange(everyone):
            self._wait(self._channel.Iallgather(_bytes(own), _bytes(labels)), everyone)
            others = np.flatnonzero(labels != own)
            if not others.size:
                yield everyone
                return
        # Every rank has seen this, so the group is still in step.
        raise CommunicationError(
            f"expected every rank at {own.item().decode()}, "
            f"found rank {others[0]} at {labels[others[0]].decode()}"
        )

    @contextlib.contextmanager
    def _exchange(self, peers: Sequence[int]) -> Iterator[None]:
        if os.getpid() != self._process:
            raise CommunicationError("expected the process that made the Group, found a fork of it")
        if not self._lock.acquire(blocking=False):
            raise CommunicationError("expected one thread at a time on a Group, found two")
        try:
            if self._is_broken:
                raise CommunicationError("expected a usable Group, but an exchange on it failed")
            self._is_broken = True
            yield
            self._finished[peers] += 1
            self._is_broken = False
        except self._mpi.Exception as error:
            raise CommunicationError(f"MPI failed on rank {self.rank}: {error}") from error
        finally:
            self._lock.release()

    def _wait(self, request: Any, peers: Sequence[int]) -> None:
        """Polling lets Ctrl-C through, and gives the core to a rank that shares it."""
        self._request = request  # MPI may use its buffers even after this has raised
        while not request.Test():
            for rank in peers:
                if self._farewells[rank].Test() and self._last_words[rank] <= self._finished[rank]:
                    raise CommunicationError(f"expected rank {rank} to take part, but it has ended")
            os.sched_yield()

    def _say_farewell(self) -> list[Any]:
        send, counts = self._channel.Isend, self._finished
        sent = [send(counts[rank : rank + 1], rank, _FAREWELL) for rank in range(self.size)]
        return sent + self._farewells

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("expected each rank to make its own Group; one cannot be pickled")

    def __repr__(self) -> str:
        return f"rank {self.rank} of {self.size}"


_groups: list[Group] = []


def _leave_groups() -> None:
    """MPI's own exit waits for all ranks, which would hang a job in which one has failed."""
    mpi, groups = _import_mpi(), [group for group in _groups if group._process == os.getpid()]
    if mpi.Is_finalized() or not groups:
        return
    has_failed = hasattr(sys, "last_exc") or any(group._is_broken for group in groups)
    if has_failed and mpi.COMM_WORLD.size > 1:
        sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        mpi.COMM_WORLD.Abort(1)
    mpi.Request.Waitall([request for group in groups for request in group._say_farewell()])


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
        raise BackendError(f"expected MPI, from opgraph's `mpi` extra: {error}") from error
    return MPI


def _bytes(array: Array) -> Array:
    """MPI has no 16-bit floats. This copies only an array that is not dense."""
    return array.ravel().view(np.uint8)
