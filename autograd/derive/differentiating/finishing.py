"""What can be settled once all of a procedure's writes are known."""

from collections.abc import Hashable
from dataclasses import replace

from gradloom.engine.procedures.syntax import ONE, ZERO, Block, Command, Fail, If, Service, Statement, Store, walk

from .flow import Span, find_regions, reach, read_buffers, region_of, spans_of, written_by


def written_regions(block: Block) -> set[Hashable]:
    """Regions must be known."""
    return {region_of(buffer) for statement in walk(block.statements) for buffer in written_by(statement)}


def borrow_without_copying(block: Block) -> None:
    """Memory from outside is copied only if it may be written."""
    find_regions(block)
    written = written_regions(block)
    for statement in walk(block.statements):
        if isinstance(statement, Service) and statement.command == Command.BORROW and statement.args[2] is ONE:
            statement.args = (*statement.args[:2], ONE if statement.out.region in written else ZERO)


def drop_needless_checks(block: Block) -> None:
    """A view that Numba's code returns is copied, and refused if that could show. Mostly it cannot."""
    find_regions(block)
    spans = spans_of(block)
    for statement in spans:
        inner = statement.then.statements if isinstance(statement, If) else []
        if len(inner) == 1 and isinstance(check := inner[0], Fail) and len(check.args) > 2:
            inner[:] = [replace(check, args=check.args[:2])] if _could_show(check, spans) else []


def _could_show(check: Statement, spans: dict[Statement, Span]) -> bool:
    copy, *originals = map(region_of, check.args[2:])
    later = [statement for statement, span in spans.items() if span.start > spans[check].start]
    writes = [(each, region_of(buffer)) for each in later for buffer in written_by(each)]
    if any(region == copy and not (isinstance(each, Store) and each.is_first) for each, region in writes):
        return True
    reads = [each for each in later if copy in map(region_of, read_buffers(each))]
    last_read = max((reach(each, spans, check) for each in reads), default=0)
    return any(region in originals and spans[each].start < last_read for each, region in writes)
