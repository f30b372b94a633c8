"""A device's command queue: launches, chains, and waits that Ctrl-C can interrupt."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any

from xlk.errors import DeviceError, Error, OutOfMemoryError
from xlk.runtime import driver
from xlk.runtime.in_flight import InFlight, Span
from xlk.runtime.pocl import traits
from xlk.runtime.pool import Pool, is_out_of_memory
from xlk.runtime.process import other_threads, waiting

# Queued work of up to this cost is waited for inside the driver, which wakes soonest but is deaf
# to signals. A GPU does as much in the time for every two of its compute units.
_SHORT_WORK = 2**27
# A caller may run at most two batches of launches ahead, or the driver's memory grows unbounded.
BATCH = 256
# Waking PoCL's workers costs more than a launch of up to this cost does. So after a few such
# launches in a row, the next ones wait behind a gate and are let through together. Other drivers
# are spared a flush for each of them.
_TINY_WORK, _BURST, _HELD = 2**15, 4, 64
# The calling thread runs a chain that it expects to take up to so many nanoseconds. Beside another
# thread's queued work it runs longer ones too, though Ctrl-C has to wait for them.
_SHORT_CHAIN, _LONGEST_CHAIN = 5_000_000, 100_000_000
_POLL_SECONDS = 2e-5

Enqueued = tuple[Any, tuple[int, ...], tuple[int, ...]]  # a kernel, its grid and its local size

queues: weakref.WeakSet[CommandQueue] = weakref.WeakSet()


class CommandQueue:
    """Hold `lock` from setting a kernel's arguments until it is enqueued: kernels are shared."""

    def __init__(self, queue: Any) -> None:
        self._cl = cl = driver.opencl()
        self.cl_queue, self.context = queue, queue.context
        self._pause = threading.Condition(lock := threading.RLock())
        self.lock: AbstractContextManager[Any] = lock
        self.pool = Pool(queue, self.finish)
        self._enqueue = cl.enqueue_nd_range_kernel
        # Other drivers may hold commands back until they are flushed.
        self._flushes = not traits.is_pocl(queue.device)
        self._gates = traits.has_workers(queue.device)
        is_alone = len(self.context.devices) == 1
        self._works_in_place = traits.works_in_place(queue.device) and is_alone
        self.may_have_a_crew = traits.has_steps(queue.device) and is_alone
        self.crew: Any = None  # a `pocl.crew.Crew`, once its program has been built
        self._chains = InFlight()
        self._is_unsettled = True  # false only while nothing is queued
        is_gpu = queue.device.type & cl.device_type.GPU
        self._short_work = _SHORT_WORK * (
            max(1, queue.device.max_compute_units // 2) if is_gpu else 1
        )
        self._cost, self._count = 0.0, 0
        self._commands = self._finished_at = 0  # of all kinds but chains
        self._milestone: Any = None
        self._staged: deque[Any] = deque()
        # Buffers whose owner has gone while queued work may read them, unknown to the driver. They
        # wait for the next launch, and then for its event.
        self.orphans: deque[Any] = deque()
        self._outliving: deque[tuple[Any, list[Any]]] = deque()
        self._timed_queue: Any = None
        self.is_shared = False
        self._gate: Any = None
        self._tiny = 0
        self.waiters: set[object] = set()  # one for each call that is blocked in the driver
        self.may_be_linking = False  # PoCL has been given a new program since the last fork
        queues.add(self)

    def __del__(self) -> None:
        if self._chains.queued and not driver.is_forked():  # their memory is about to go
            self.cl_queue.finish()

    def run(self, chain: Any, given: bytes, storages: list[Any]) -> None:
        """Runs a `pocl.chain.Chain` on the calling thread if it is short, and if nothing that is
        queued has to come before it. Otherwise it is launched."""
        other_threads.last_launches[thread := threading.get_ident()] = now = time.monotonic()
        crew, running, key = self.crew, self._chains.running, id(storages)
        try:
            with self.lock:
                if now > self.pool.next_tick:
                    self.pool.tick(now)
                longest, helpers, threads = _SHORT_CHAIN, crew.address, chain.lanes
                if running or self._is_unsettled or self.orphans:
                    longest = self._longest_chain_now(chain.spans(storages))
                    if self._chains.queued:  # which has the other cores
                        helpers, threads = None, 1
                    if longest:
                        chain.unchecked.clear()
                is_long = chain.may_loop or chain.table[0] >= longest * threads
                if is_long or not crew.this_thread.has_room:
                    return self._launch_chain(chain, given, storages)
                running[key] = chain, storages, thread
            crew.run(given, helpers)
        finally:
            running.pop(key, None)

    def runs_at_once(self, chain: Any) -> bool:
        """Whether `run` is likely to have finished it when it returns."""
        is_short: bool = chain.table[0] < _SHORT_CHAIN * chain.lanes and not chain.may_loop
        return is_short and not (self._is_unsettled and self.may_be_busy())

    def _longest_chain_now(self, spans: Sequence[Span]) -> int:
        """Of those in this memory that the calling thread may run, in nanoseconds."""
        chains = self._chains
        self._wait_for_runs(spans)
        self._drop_finished_chains()
        if self._has_other_work() or chains.has_own() or chains.last_meeting(spans):
            return 0
        if chains.queued:
            return _LONGEST_CHAIN
        self.orphans.clear()
        self._outliving.clear()
        self._is_unsettled = False
        return _SHORT_CHAIN

    def _launch_chain(self, chain: Any, given: bytes, storages: list[Any]) -> None:
        kernel, grid, memory = self.crew.launcher(given, chain.lanes)
        spans = () if self.is_shared else chain.spans(storages)
        self._chains.drop_finished()
        kept = chain, memory, [storage.buffer for storage in storages]
        self._open_gate()
        self._tiny, self._is_unsettled = 0, True
        try:
            event = self._enqueued(kernel, grid, (1,), chain.cost)
            self._chains.add(self._count, event, spans, kept)
        except BaseException:  # Ctrl-C may have come just after the launch
            self._commands += 1
            self.orphans.append(kept)
            raise
        self._after_a_launch(event)

    def _drop_finished_chains(self) -> None:
        self._chains.drop_finished()
        if not self.may_be_busy():
            self._cost = 0.0

    def _wait_for_runs(self, spans: Sequence[Span] | None) -> None:
        """Until no other thread runs a chain in this memory, or with None in any. The lock is let
        go meanwhile, since a signal's handler may need it before that thread can go on."""
        while self._chains.running and self._chains.running_in(spans):
            if spans is None:  # so that no further one begins
                self._is_unsettled = True
                self._commands += 1
            self._pause.wait(_POLL_SECONDS)

    def make_way(self) -> None:
        """Call it with the lock, before setting a kernel's arguments."""
        self._wait_for_runs(None)

    def _note_a_command(self) -> None:
        """Before anything but a chain is queued. It is not known what memory that uses."""
        self._wait_for_runs(None)
        self._is_unsettled = True
        self._commands += 1

    def launch(
        self, kernel: Any, grid: tuple[int, ...], local: tuple[int, ...], cost: float
    ) -> None:
        other_threads.last_launches[threading.get_ident()] = now = time.monotonic()
        if now > self.pool.next_tick:
            self.pool.tick(now)
        self._tiny = self._tiny + 1 if cost <= _TINY_WORK else 0
        if self._gate is not None:
            if not self._tiny % _HELD:
                self._open_gate()
        elif self._tiny > _BURST and self._gates and not (self.is_shared or self.waiters):
            self._gate = self._cl.UserEvent(self.context)
            self._cl.enqueue_marker(self.cl_queue, wait_for=[self._gate])
        self._note_a_command()
        self._after_a_launch(self._enqueued(kernel, grid, local, cost))

    def launch_all(self, launches: Sequence[Enqueued], cost: float) -> None:
        """Kernels whose arguments are set. The device is started on the first while the rest are
        enqueued."""
        other_threads.last_launches[threading.get_ident()] = now = time.monotonic()
        if now > self.pool.next_tick:
            self.pool.tick(now)
        self._open_gate()
        self._tiny = 0
        self._note_a_command()
        event, enqueue, queue = self._enqueued(*launches[0], cost), self._enqueue, self.cl_queue
        if self._flushes:
            queue.flush()
        for kernel, grid, local in launches[1:]:
            try:
                event = enqueue(queue, kernel, grid, local)
            except self._cl.Error:
                event = self._enqueued(kernel, grid, local, 0)
        self._after_a_launch(event, len(launches))

    def _enqueued(
        self, kernel: Any, grid: tuple[int, ...], local: tuple[int, ...], cost: float
    ) -> Any:
        self._cost += cost  # first, in case Ctrl-C comes just after the enqueue
        try:
            return self._enqueue(self.cl_queue, kernel, grid, local)
        except self._cl.Error as error:
            self._make_room(error)
            return self._enqueue(self.cl_queue, kernel, grid, local)

    def _after_a_launch(self, event: Any, launches: int = 1) -> None:
        if self._flushes and (self._tiny <= _BURST or not self._tiny % _HELD or self.is_shared):
            self.cl_queue.flush()
        if self.orphans or self._outliving:
            self._keep_orphans_until(event)
        self._count += launches
        if self._count % BATCH < launches:
            earlier, self._milestone = self._milestone, event
            if earlier is not None:
                self._wait(earlier)

    def launch_timed(self, kernel: Any, grid: tuple[int, ...], local: tuple[int, ...]) -> float:
        """Runs a kernel alone, and gives its seconds by the device's clock."""
        if self._timed_queue is None:
            timed = self._cl.command_queue_properties.PROFILING_ENABLE
            self._timed_queue = self._cl.CommandQueue(self.context, self.cl_queue.device, timed)
        self.finish()
        event = self._enqueue(self._timed_queue, kernel, grid, local)
        event.wait()
        return float(event.profile.end - event.profile.start) * _tick(self.cl_queue.device)

    def _has_other_work(self) -> bool:
        """Whether something may be queued whose memory is not known."""
        return self._commands != self._finished_at or bool(self._staged) or self.is_shared

    def may_be_busy(self) -> bool:
        """It takes no lock, for the sake of finalizers."""
        return self._is_unsettled and (bool(self._chains.queued) or self._has_other_work())

    def marker(self) -> Any:
        """An event for the end of the work that is queued now."""
        with self.lock, self.errors():
            if self.crew and not self.may_be_busy():
                return self._done
            self._open_gate()
            event = self._cl.enqueue_marker(self.cl_queue)
            self.cl_queue.flush()
        return event

    @cached_property
    def _done(self) -> Any:
        """An event for work that has needed no command."""
        event = self._cl.UserEvent(self.context)
        event.set_status(self._cl.command_execution_status.COMPLETE)
        return event

    def wait(self, events: Sequence[Any]) -> None:
        def wait_for_each() -> None:
            for event in events:
                if event.command_execution_status:
                    self._wait(event)

        self._block(wait_for_each)

    def abandon(self, events: Sequence[Any]) -> None:
        """Lets go of reads without waiting. Later work runs after them, so their buffers may go
        back to the pool at once."""
        self._staged.extend(events)
        self._is_unsettled = True
        if events and not driver.is_forked():
            with self.lock, self.errors():
                self._cl.enqueue_marker(self.cl_queue, wait_for=events)

    def finish(self) -> None:
        with self.lock:
            for run in self._chains.running_in(None) if self._chains.running else ():
                while self._chains.running.get(id(run[1])) is run:
                    self._pause.wait(_POLL_SECONDS)
            commands = self._commands
            if self.crew and not (self.orphans or self._outliving or self.may_be_busy()):
                return
            if self.orphans:
                self._keep_orphans_until(self.marker())
        self._wait_for_all(self.cl_queue.finish)
        self._finished_at = commands
        if self._staged or self._outliving or self._chains.queued:
            with self.lock, self.errors():
                self._drop_finished_chains()
                self._drop_staged(BATCH)
                self._drop_outliving()

    def wait_for(self, spans: Sequence[Span]) -> None:
        """Waits for the work that has to come before the host uses this memory."""
        with self.lock:
            if not (self._chains.running or self.may_be_busy()):
                return
            self._wait_for_runs(spans)
            is_known, event = not self._has_other_work(), self._chains.last_meeting(spans)
        if not is_known:
            self.finish()
        elif event is not None:
            self.wait([event])
            with self.lock:
                self._drop_finished_chains()

    def share(self) -> Any:
        """The queue, for other code to use. That code could not open a gate, so none is made."""
        with self.lock:
            self.is_shared = self._is_unsettled = True
            self._wait_for_runs(None)
            self._open_gate()
        return self.cl_queue

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise translate(error) from error

    def _make_room(self, error: Any) -> None:
        """A GPU's driver may place a buffer only at its first use, and run out of memory then."""
        if not is_out_of_memory(error):
            raise error
        cost = self._cost
        self.finish()
        self._cost = cost
        self._note_a_command()
        self.pool.trim(0)

    def _drop_staged(self, most: int) -> None:
        """Drops the copies that are done, and waits for those beyond `most`."""
        staged = self._staged
        while staged and (len(staged) > most or staged[0].command_execution_status <= 0):
            if staged[0].command_execution_status > 0:
                self._wait(staged[0])
            staged.popleft()

    def _keep_orphans_until(self, event: Any) -> None:
        self._drop_outliving()
        if count := len(self.orphans):
            self._outliving.append((event, [self.orphans.popleft() for _ in range(count)]))

    def _drop_outliving(self) -> None:
        while self._outliving and self._outliving[0][0].command_execution_status <= 0:
            self._outliving.popleft()

    def _open_gate(self) -> None:
        gate, self._gate = self._gate, None  # Ctrl-C must not leave it both open and in place
        if gate is not None:
            gate.set_status(self._cl.command_execution_status.COMPLETE)

    def _block(self, call: Callable[[], object]) -> None:
        """Makes a call that waits in the driver, without the lock."""
        waiter = object()
        try:
            with self.lock:
                self._open_gate()
                self._tiny = 0
                self.waiters.add(waiter)
            call()
        except self._cl.Error as error:
            raise translate(error) from error
        finally:
            self.waiters.discard(waiter)

    def _wait_for_all(self, call: Callable[[], object]) -> None:
        """Makes a call that waits for the whole queue, once only short work is left in that."""
        count = self._count
        if self._cost > self._short_work:
            self._block(partial(self._wait, self.marker()))
        self._block(call)
        if count == self._count:
            self._cost = 0.0

    def _wait(self, event: Any) -> None:
        if self._cost > self._short_work:
            waiting.wait(event)
        else:
            event.wait()


def _tick(device: Any) -> float:
    """The seconds in a unit of a device's clock. On Apple's chips it is not OpenCL's nanosecond."""
    is_apple = device.platform.name.strip() == "Apple" and device.name.startswith("Apple")
    return 125 / 3 * 1e-9 if is_apple else 1e-9


def translate(error: Any) -> Error:
    """xlk's exception for one of pyopencl's."""
    if is_out_of_memory(error):
        return OutOfMemoryError(f"the device is out of memory: {error}")
    return DeviceError(f"the OpenCL driver failed: {error}")
