"""The memory plan of a program and the way that failures travel through it, which both back ends follow."""

from collections.abc import Iterator
from typing import NamedTuple

from .errors import OutOfMemory
from .launch import Launch, Program, Region, Slot, Write

_LARGEST = 1 << 60  # bytes


class Access(NamedTuple):
    """How a launch uses one of its arrays."""

    slot: Slot
    inherits: bool  # whether the launch fails if the array has
    writes: bool
    keeps: bool  # whether a failure leaves the array's old contents standing


class Stage(NamedTuple):
    """A launch, with the temporaries and outputs that begin before it and those that end after it."""

    launch: Launch
    creates: list[Region]
    accesses: list[Access]  # in the order of its arguments
    releases: list[Region]


def _nothing(start: int, stop: int) -> None:
    pass


def _marking(*arrays: Slot | Write) -> Launch:
    """A launch with no items. It still passes on failures, and clears those that reused storage has."""
    return Launch(_nothing, *arrays, over=0, cost=0)


def _with_markings(program: Program, given: set[Region]) -> Iterator[Launch]:
    """The launches, and others so that each new region is first written, even an empty one."""
    known = set(given)
    for launch in program.launches:
        unset = {slot.region: slot for slot, reads, _ in launch.uses() if reads and slot.region not in known}
        if unset:
            yield _marking(*map(Write, unset.values()))
        known.update(slot.region for slot, _, _ in launch.uses())
        yield launch
    if blank := [Write(output) for output in program.outputs if output.region not in known]:
        yield _marking(*(x for x in program.inputs if isinstance(x, Slot)), *blank)


def stages_of(program: Program) -> Iterator[Stage]:
    """A program's launches in order. A temporary lives from the first that uses it to the last."""
    targets = {target.region for target in program.targets}
    known = targets | {x.region for x in program.inputs if isinstance(x, Slot)}
    kept = known | {output.region for output in program.outputs}
    launches = list(_with_markings(program, known))
    last_user = {slot.region: launch for launch in launches for slot, _, _ in launch.uses()}
    if (nbytes := max((region.nbytes for region in (*last_user, *kept)), default=0)) > _LARGEST:
        raise OutOfMemory(f"cannot allocate {nbytes:,} bytes")
    filled: set[Region] = set()
    for launch in launches:
        accesses = []
        for slot, reads, writes in launch.uses():
            is_target = slot.region in targets
            builds_on_target = is_target and (reads or slot.nbytes < slot.region.nbytes)
            # Only the first write of an array's new contents may clear its failure.
            inherits = not writes or slot.region in filled or builds_on_target
            accesses.append(Access(slot, inherits, writes, writes and is_target and program.keeps))
        regions = dict.fromkeys(access.slot.region for access in accesses)
        creates = [region for region in regions if region not in known]
        releases = [region for region in regions if last_user[region] is launch and region not in kept]
        known.update(creates)
        filled.update(access.slot.region for access in accesses if access.writes)
        yield Stage(launch, creates, accesses, releases)
