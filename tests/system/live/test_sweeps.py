"""After `warming()`, no size compiles. `tox -e slow` checks the general kernels' values too."""

import math
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import pytest

import xlk
from tests.drivers.planning import FAMILIES
from tests.support import device_with, sample
from xlk.compiler.codegen import reuse
from xlk.compiler.plans.plan import Signature
from xlk.runtime import executable, general_plans, op_cache
from xlk.runtime.build import programs
from xlk.tools.samples import ROWS
from xlk.tools.samples.maps import ELEMENTWISE
from xlk.tools.samples.operands import LARGEST

USUAL = 96, 128
EDGES = [0, 1, 2, 3, 4, 5, 8, 17, LARGEST]
SWEEPS = {
    f"{name}/{number}": (row, sized)
    for name, row in ROWS.items()
    for number, sized in enumerate(row.sweeps)
}
# Elementwise functions differ only in their expressions, and `add` takes their planner everywhere.
ALIKE = [name for name, (row, _) in SWEEPS.items() if row in ELEMENTWISE]
DISTINCT = [name for name in SWEEPS if name not in ALIKE]


def sizes(extents):
    """All pairs of the edges; and each extent, with another that jumps about."""
    spread = [(n, n * 233 % (LARGEST + 1)) for n in extents]
    return [(n, m) for n in EDGES for m in EDGES] + spread


def every(step):
    return range(step, LARGEST + 1, step)


@cache
def noise(dtype):
    return sample(2**22, dtype)


def caller(name):
    """Makes a sweep's calls at a size. Operands of one dtype share their memory, and are noise."""
    row, sized = SWEEPS[name]
    memory = cache(lambda dtype: xlk.asarray(noise(dtype), copy=True))

    def place(operand, seed):
        if operand.is_on_host:
            return operand.memory(seed)
        return memory(operand.dtype)[: math.prod(operand.shape)].reshape(operand.shape)

    return lambda n, m: [arguments.given_to(row.run, place) for arguments in sized(n, m)]


@pytest.fixture(autouse=True)
def forgets_what_it_warmed():
    yield
    general_plans.warmed.clear()
    op_cache.entries.clear()


@pytest.fixture
def without_a_driver(monkeypatch):
    """Kernels count as built once they have been asked for, and launch nothing."""
    built = set()

    def step(launch):
        if launch.source not in built and not programs.may_compile():
            raise xlk.CompileError(f"{launch.name} is not built:\n{launch.source}")
        built.add(launch.source)
        return SimpleNamespace(scalars=(), sources=(), parts=list, run=lambda slots: None)

    monkeypatch.setattr(executable, "_steps", lambda _, launches, *rest: map(step, launches))
    monkeypatch.setattr(programs, "build_together", lambda device, launches: None)
    monkeypatch.setattr(programs, "is_loaded", lambda device, source: source in built)
    monkeypatch.setattr("xlk.calls.transfers.read", lambda tensor, array: array.fill(0))
    return built


def sweep(name, warmed_at, others):
    call = caller(name)
    with xlk.warming():
        call(*warmed_at)
    with xlk.no_compile():
        for size in others:
            try:
                call(*size)
            except xlk.CompileError as error:
                pytest.fail(f"at {size}, after {warmed_at}: {error}")


def planned(name, family, warmed_at, others):
    with xlk.use_device(device_with(**FAMILIES[family], max_group=256, local_memory=32768)):
        sweep(name, warmed_at, others)


@pytest.mark.parametrize("name", DISTINCT)
def test_the_edge_sizes_need_no_new_kernel(name, without_a_driver):
    planned(name, xlk.get_device()._target.schedule, USUAL, sizes(every(100)))
    assert without_a_driver


def test_without_warming_they_do(without_a_driver):
    caller("max/0")(*USUAL)
    with xlk.no_compile(), pytest.raises(xlk.CompileError):
        caller("max/0")(3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", DISTINCT)
def test_a_reused_text_is_the_one_that_would_be_rendered(
    name, family, without_a_driver, monkeypatch
):
    plan, compared = Signature.plan, []

    def described(made):
        return [(x.source, x.grid, x.binding) for x in made.launches]

    def plan_twice(signature, target):
        for kind in (target, replace(target, general=True)):
            reused = plan(signature, kind)
            with mock.patch.object(reuse, "rendered", lambda render, *others: render()):
                compared.append(described(reused) == described(plan(signature, kind)))
        return plan(signature, target)

    monkeypatch.setattr(Signature, "plan", plan_twice)
    with xlk.use_device(device_with(**FAMILIES[family])):
        call = caller(name)
        for size in sizes(every(30))[::5]:
            call(*size)
    assert compared
    assert all(compared)


@pytest.mark.slow
@pytest.mark.parametrize(("warmed_at", "half"), [((3, 2), 0), ((600, 600), 1)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", DISTINCT)
def test_any_size_will_do_for_warming(name, family, warmed_at, half, without_a_driver):
    planned(name, family, warmed_at, sizes(every(50))[half::2])


@pytest.mark.slow
@pytest.mark.parametrize("name", ALIKE)
def test_an_elementwise_function_compiles_at_no_size(name, without_a_driver):
    sweep(name, USUAL, sizes(every(100)))


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTINCT)
def test_no_size_compiles(name):
    """The first hundred extents give every window, radius and count that the rows derive."""
    sweep(name, USUAL, sizes([*range(100), *range(100, LARGEST, 13)]))
    xlk.synchronize()
