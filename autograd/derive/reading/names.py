"""Which of a function's variables are its own, and which of them are still to be read at each point."""

import ast
from collections.abc import Iterator, Sequence

_SCOPES = ast.FunctionDef | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A node and all that are in it, short of inner functions and comprehensions."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from own_nodes(child)


def assigned_in(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that some code binds."""
    every = [each for node in nodes for each in own_nodes(node)]
    names = {each.id for each in every if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    return names | {each.name for each in every if isinstance(each, ast.FunctionDef)}


def read_in(node: ast.AST) -> set[str]:
    """The names that some code looks up."""
    every = list(ast.walk(node))
    updated = [each.target for each in every if isinstance(each, ast.AugAssign)]
    return {
        each.id for each in every if isinstance(each, ast.Name) and (isinstance(each.ctx, ast.Load) or each in updated)
    }


def contains(node: ast.AST, kind: type | tuple[type, ...]) -> bool:
    """Whether such a statement is in some code, and not in a function inside it."""
    return any(isinstance(each, kind) for each in own_nodes(node))


def jumps_out_of(node: ast.AST, is_in_loop: bool = False) -> Iterator[ast.stmt]:
    """The ``return``, ``break`` and ``continue`` statements that leave some code."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not is_in_loop):
        yield node
    elif not isinstance(node, _SCOPES):
        turn = node.body if isinstance(node, ast.For | ast.While) else []
        for child in ast.iter_child_nodes(node):
            yield from jumps_out_of(child, is_in_loop or child in turn)


class Liveness:
    """``after`` a statement are the names that may be read before they are set again, also in a loop's next turn."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        inner = [each for node in body for each in ast.walk(node) if isinstance(each, ast.FunctionDef | ast.Lambda)]
        self._captured = set().union(*map(read_in, inner))
        self.after: dict[ast.stmt, set[str]] = {}
        self._before(body, set(), set())

    def _before(self, body: Sequence[ast.stmt], live: set[str], at_jumps: set[str]) -> set[str]:
        for node in reversed(body):
            self.after[node] = live | at_jumps | self._captured
            match node:
                case ast.If():
                    branches = (self._before(block, live, at_jumps) for block in (node.body, node.orelse))
                    live = read_in(node.test).union(*branches)
                case ast.For() | ast.While():
                    live = self._before_loop(node, live | self._before(node.orelse, live, at_jumps))
                    self.after[node] |= live
                case ast.Break() | ast.Continue():
                    live = at_jumps
                case ast.Return() | ast.Raise():
                    live = read_in(node)
                case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    live = (live - assigned_in(targets)) | read_in(node)
                case _:
                    live = live | read_in(node)
        return live

    def _before_loop(self, node: ast.For | ast.While, after: set[str]) -> set[str]:
        bound = assigned_in([node.target]) if isinstance(node, ast.For) else set()
        live = after | read_in(node.iter if isinstance(node, ast.For) else node.test)
        while not (more := self._before(node.body, live, live) - bound) <= live:
            live = live | more
        return live
