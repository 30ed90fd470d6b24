"""Puts a gradient together: it chooses what to keep, and joins the way there and the way back."""

from collections.abc import Hashable, Sequence

from gradloom.engine import settings
from gradloom.engine.procedures.building import serve
from gradloom.engine.procedures.syntax import (
    BUFFER,
    Allocate,
    Atom,
    Block,
    Command,
    Foreign,
    Loop,
    Statement,
    Store,
    height,
    walk,
)

from ..reading.context import UnsupportedCode
from .flow import active_nodes, find_regions, reach, region_of
from .recall import Choices, Layout
from .stretches import Stretch, can_be_run_again, generator_states, with_stretches
from .way_back import WayBack
from .way_there import WayThere


def add_with_gradient(block: Block, inputs: Sequence[Atom], results: Sequence[Atom]) -> None:
    """Add a block's statements to what is being built, and then those that put a gradient in the inputs' shadows.

    It is that of a result that is a number. Results that are buffers have their gradients in their shadows already.
    """
    back = _way_back(block, inputs, results, {})
    if loops := _large_loops(back):
        stretches: dict[Loop, Stretch] = {}
        back = _way_back(with_stretches(block, loops, settings.tape_limit(), stretches), inputs, results, stretches)
    there = WayThere(back)
    there.add(back.layout.block.statements)
    draws_again = any(isinstance(each, Foreign) and each.draws for each in walk(list(back.stretches)))
    states = {
        state: serve(Command.SNAPSHOT, state, 1, gives=BUFFER) for state in (generator_states() if draws_again else ())
    }
    there.add_way_back(back.code)
    for pair in states.items():
        serve(Command.RESTORE, *pair)


def _way_back(block: Block, inputs: Sequence[Atom], results: Sequence[Atom], stretches: dict[Loop, Stretch]) -> WayBack:
    """Each choice changes what the others must be, so it is built again until they hold."""
    find_regions(block)
    active, layout = active_nodes(block, inputs, results), Layout(block)
    number = next((result for result in results if result.is_float), None)
    choices = Choices(
        taping_loops={each for each, span in layout.spans.items() if isinstance(each, Loop) and not span.loops}
    )
    while True:
        back = WayBack(layout, choices, active, stretches, number)
        spoiling = {region: _spoiling_writes(layout, region, reads) for region, reads in back.recall.rereads.items()}
        taped = {region for region, writes in spoiling.items() if _is_better_taped(back, region, writes)}
        undone = {write for writes in spoiling.values() for write in writes}
        if not taped <= choices.taped_regions:
            choices = Choices(choices.taped_regions | taped, choices.taping_loops)
        elif not undone <= choices.undone:
            choices.undone |= undone
        elif not back.recall.frames.keys() <= choices.taping_loops:
            choices = Choices(choices.taped_regions, choices.taping_loops | back.recall.frames.keys())
        else:
            return back


def _spoiling_writes(layout: Layout, region: Hashable, reads: Sequence[Statement]) -> list[Statement]:
    """Those that may come after a read that is repeated."""
    starts, found = [layout.spans[read].start for read in reads], list[Statement]()
    for write in layout.writes[region]:
        if not isinstance(write, Store | Foreign) or (isinstance(write, Store) and write.is_first):
            continue
        bases = write.written if isinstance(write, Foreign) else write.args[:1]
        makers = [layout.makers.get(base) for base in bases if region_of(base) == region]  # type: ignore[call-overload]
        born = (
            makers[0] if len(makers) == 1 and isinstance(makers[0], Allocate) else None
        )  # what came before is other memory
        first, last = layout.spans[born].start if born else 0, reach(write, layout.spans, born)
        if any(first <= start < last for start in starts):
            found.append(write)
    return found


def _is_better_taped(back: WayBack, region: Hashable, writes: Sequence[Statement]) -> bool:
    """Whether it is the reads of a region that should go on the tape, and not what its writes destroy."""
    spans, insists = back.layout.spans, region in back.recall.insisting
    for write in writes:
        if isinstance(write, Foreign):
            if insists:
                raise UnsupportedCode(f"the gradient needs an array that is written here, and {write.refusal}")
            return True
    depths = [len(spans[read].loops) for read in back.recall.rereads[region]]
    return not insists and max(depths, default=0) < max((len(spans[write].loops) for write in writes), default=0)


def _large_loops(back: WayBack) -> list[Loop]:
    """Those whose every turn may add much to the tape: the outermost ones, and any that nest deeply."""
    layout, recall, found = back.layout, back.recall, []
    for loop, span in layout.spans.items():
        if not isinstance(loop, Loop) or (span.loops and height([loop]) < 3) or not can_be_run_again(loop):
            continue
        inner = list(walk(loop.body.statements))
        if any(
            each in recall.frames or (isinstance(each, Allocate) and each.out.region in recall.kept) for each in inner
        ):
            found.append(loop)
    return found
