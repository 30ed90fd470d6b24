"""``gradloom.elementwise``."""

import functools
import importlib.util
import linecache
import math
import re

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradloom
from gradloom import autograd, nd, sym
from gradloom.autograd.derive.reading.numbers import OF_NUMBERS
from gradloom.graph import CachedFunction
from gradloom.testing import check_gradients
from tests.helpers import assert_close, assert_same_bits, leaf, run_python

POINTS = np.array([-2.3, -0.7, 0.2, 0.9, 1.6, 2.8])
COEFFICIENTS = (0.5, -1.0, 2.0)


@gradloom.elementwise
def huber(x, delta=1.0):
    """Quadratic near zero, and linear beyond."""
    if abs(x) < delta:
        return 0.5 * x * x
    return delta * (abs(x) - 0.5 * delta)


def polar(x, y):
    return math.hypot(x, y), math.atan2(y, x)


@gradloom.elementwise
def newton_root(a):
    x = 1.0
    while True:
        step = (x * x - a) / (2 * x)
        x -= step
        if abs(step) < 1e-6 * x:
            return x - (x * x - a) / (2 * x)


def medley(x, y):
    radius, angle = polar(x, y)
    a, b = COEFFICIENTS[0], math.pi
    for i in range(1, 6, 2):
        if i == 3 or not -2 < x <= 2:
            continue
        a, b = b * 0.5, a + math.sin(angle * i)
    both = polar(a, b)
    return (both[0] if x > 0 and y else min(a, b, radius)), x // 1 + y % 1 + huber(delta=0.5, x=x) ** 2


def check_against_python(function, *points, order=2):
    """Its values against the plain function's, and its derivatives against finite differences."""
    op = gradloom.elementwise(function)
    found = op(*(nd.array(x, dtype="float64") for x in points))
    expected = np.array([function(*map(float, values)) for values in zip(*points, strict=True)], float)
    assert_close(nd.stack(*found, axis=1) if isinstance(found, list) else found, expected)
    check_gradients(op, *points, order=order)


def test_it_takes_arrays_numbers_and_symbols_and_broadcasts():
    x, delta = leaf([[-3], [0.5]]), leaf([1, 2])
    with autograd.record():
        y = huber(x, delta)
    y.backward()
    assert_close(y, [[2.5, 4], [0.125, 0.125]])
    assert_close(nd.concat(x.grad.T, delta.grad.reshape(1, 2)), [[-3, 1, 2, 1]])
    assert_close(huber(x), [[2.5], [0.125]])
    assert huber(3, delta=2) == 4 and huber.__doc__.startswith("Quadratic")
    symbol = huber(sym.var("x"), 2) + huber(sym.var("x"))
    assert_close(symbol.eval(x=x)[0], [[6.5], [0.25]])
    with pytest.raises(TypeError, match=r"huber.*int32"):
        huber(x.astype("int32"))


def test_it_fuses_with_its_neighbours():
    graph, x = CachedFunction(lambda x: [huber(x * 2, 1.0).sum()]), leaf(POINTS)
    with autograd.record():
        assert graph.describe(x).count(" = fused(broadcast_mul, huber") == 2


def test_loops_tuples_and_calls():
    check_against_python(medley, POINTS, POINTS[::-1])


def test_a_lambda_within_another_and_numpys_choices():
    inner = (lambda x: lambda x: np.where(x > 0, np.sqrt(x), np.clip(x, -1, 0)))(0)
    with np.errstate(invalid="ignore"):
        check_against_python(inner, POINTS, order=1)


def test_a_convergence_loop_to_the_third_order():
    x = leaf([2, 9], dtype="float64")
    with autograd.record():
        y = newton_root(x)
    for order in range(1, 4):
        (y,) = autograd.grad(y, x, create_graph=True)
        assert_close(y, math.prod(0.5 - k for k in range(order)) * x.asnumpy() ** (0.5 - order), "float32")


def test_a_branch_that_is_not_taken_leaks_no_nan():
    @gradloom.elementwise
    def guarded(x):
        entropy = x * math.log(x) if x > 0 else 0.0
        return entropy + math.sqrt(max(0, x)) + math.exp(x * x)

    x = leaf([-1, 0, 1])
    with autograd.record():
        (first,) = autograd.grad(guarded(x), x, create_graph=True)
    first.backward()
    assert_close(first, [-2 * math.e, 0, 1.5 + 2 * math.e])
    assert_close(x.grad, [6 * math.e, 2, 0.75 + 6 * math.e])


def test_grad_overrides_the_derived_rule_also_inside_other_functions():
    straight_through = gradloom.elementwise(grad=lambda g, x: g * (abs(x) < 2))(lambda x: round(x))
    scaled = gradloom.elementwise(lambda x, y: x * y, grad=lambda g, x, out: (g * out, g * x))
    outer = gradloom.elementwise(lambda x: straight_through(3 * x) + scaled(x, 10))
    x = leaf([0.5, 2.5])
    for op, values, slopes in ((straight_through, [0, 2], [1, 0]), (outer, [7, 33], [8, 25])):
        with autograd.record():
            y = op(x)
        y.backward()
        assert_close(nd.stack(y, x.grad), [values, slopes])


def defined(source, file="<cell>"):
    """Source that is run as a notebook runs a cell."""
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return compile(source, file, "exec")


def test_redefining_anything_that_it_uses_is_noticed():
    scope, x = {"gradloom": gradloom}, nd.array([3])
    cells = [
        "K = 2\ndef inner(x): return K * x\ndef middle(x): return inner(x)\n"
        "f = gradloom.elementwise(lambda x: middle(x))",
        "K = 5",
        "def inner(x): return x + 1",
        "@gradloom.elementwise\ndef f(x): return -middle(x)",
    ]
    for i, (cell, expected) in enumerate(zip(cells, (6, 15, 4, -4), strict=True)):
        exec(defined(cell, f"<cell {i}>"), scope)
        assert scope["f"](x).asscalar() == expected


def test_the_source_may_be_a_command_line_but_is_not_mistaken_for_it():
    code = """
        def f(x): return 2 * x
        print(mx.elementwise(f)(nd.ones(1)).asscalar())
        exec("\\n" * (f.__code__.co_firstlineno - 1) + "def f(x): return 3 * x")
        try:
            mx.elementwise(f)
        except TypeError as error:
            print(error)
    """
    assert run_python(code).startswith("2.0\nf: its source cannot be found")


def test_an_edited_file_is_not_served_its_old_kernel(tmp_path):
    for factor in (2, 30):
        (tmp_path / "edited.py").write_text(f"import gradloom\n@gradloom.elementwise\ndef f(x): return {factor} * x\n")
        spec = importlib.util.spec_from_file_location("edited", tmp_path / "edited.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        assert module.f(nd.ones(1)).asscalar() == factor


@pytest.mark.parametrize(
    "line",
    [
        "return {1: x}[1]",
        "print(x); return x",
        "return x.unknown",
        "return undefined * x",
        "return x << 1",
        "return 'text'",
        "return f(x - 1)",
        "y += 1; return y",
        "for i in x: return x",
        "if x > 0: return x",
        "return (x, x) if x else x",
        "return math.exp(x, x)",
        "import os; return x",
    ],
)
def test_unsupported_code_is_refused_at_its_line(line):
    source = f"@gradloom.elementwise\ndef f(x):\n    x = x * 2\n    {line}\n"
    with pytest.raises(TypeError, match=f'(?s)f: .*File "<cell>", line 4\n +{re.escape(line)}'):
        exec(defined(source), {"gradloom": gradloom, "math": math})


def test_every_function_of_math():
    known = [f for f in OF_NUMBERS if getattr(f, "__module__", "") == "math"]
    calls = [
        f"math.{f.__name__}({', '.join(['x + 1' if f is math.acosh else 'x', 'y'][: OF_NUMBERS[f].arity])})"
        for f in known
    ]
    scope = {"math": math}
    exec(defined(f"def f(x, y): return {' + '.join(calls)} + math.log(x, 3) + round(5 * x) + int(y)"), scope)
    check_against_python(scope["f"], [0.13, 0.52, 0.87], [1.3, -0.4, 0.3], order=1)


NAMES = st.sampled_from(["x", "y", "a", "b"])
FORMS = [
    "({} + {})", "({} - 0.3 * {})", "math.tanh({} * {})", "({} / (2 + math.cos({})))", "max({}, {} + 0.11)",
    "math.sqrt(abs({}) + 1 + {} ** 2)", "({0} if {1} > 0.17 else math.sin({1}))",
]  # fmt: skip
expressions = st.recursive(NAMES, lambda e: st.builds(str.format, st.sampled_from(FORMS), e, e), max_leaves=3)


def compound(blocks):
    def indented(form):
        return lambda test, *bodies: form.format(test, *("\n    " + body.replace("\n", "\n    ") for body in bodies))

    forms = [
        "if {0} > 0.23:{1}\nelse:{2}",
        "if {0} < -0.41:{1}\n    return a * b{2}",
        "for i in range(2):{1}\n    if {0} > 1.07: break{2}",
        "n = 0\nwhile n < 2 and {0} < 5.3:{1}\n    n += 1.1 + n{2}",
    ]
    simple = st.one_of([st.builds(indented(form), expressions, assignments, blocks) for form in forms[:3]])
    return simple | st.builds(indented(forms[3]), expressions, assignments, assignments)


assignments = st.builds("{} {} {}".format, NAMES, st.sampled_from(["=", "+=", "-="]), expressions)
blocks = st.lists(st.recursive(assignments, compound, max_leaves=2), min_size=1, max_size=3).map("\n".join)


@settings(max_examples=settings().max_examples // 3)  # each program is eight kernels
@given(blocks, expressions)
def test_generated_programs_against_python_and_finite_differences(body, result):
    lines = ["a, b = 0.7, x * y", *body.splitlines(), f"return a * {result} + b"]
    scope = {"math": math}
    exec(defined("def f(x, y):\n    " + "\n    ".join(lines)), scope)
    check_against_python(scope["f"], POINTS, np.roll(POINTS, 2) * 0.7)


def doubled(function):
    @functools.wraps(function)
    def wrapper(value):
        return 2 * function(value)

    return wrapper


def test_decorators_are_part_of_a_function():
    @doubled
    @functools.cache
    def helper(x):
        return x * x

    @gradloom.elementwise
    @doubled
    def outer(x):
        return helper(x)

    value, gradient = autograd.value_and_grad(outer)(3.0)
    assert (float(value), float(gradient)) == (36, 24)


def test_a_numba_signature_drops_fractions_as_in_numba():
    @numba.njit("int64(float64)")
    def whole(x):
        return x

    check_against_python(lambda x: whole(x) * x, POINTS, order=1)


TABLE = np.array([0.3, -1.2, 0.8, 2.0])


def test_constant_sequences_and_arrays():
    def f(x):
        total = 0.0
        for c in COEFFICIENTS:
            total = total * x + c
        for i, c in enumerate(TABLE):
            total += c * x**i
        return total * TABLE[int(abs(x))] + TABLE[-1] * len(TABLE)

    check_against_python(f, POINTS)
    assert np.isnan(gradloom.elementwise(f)(nd.array([7.0])).asscalar())


def test_arrays_of_its_own():
    def f(x, y):
        terms = np.array([x, y, 1.0]) * TABLE[:3]
        return np.linalg.norm(terms) * np.cumsum(terms)[1] + terms.max()

    check_against_python(f, POINTS, POINTS[::-1])


def test_one_kernel_gives_all_the_gradients():
    op = gradloom.elementwise(lambda x, y, z: math.exp(x * y) * z)
    graph = CachedFunction(lambda *given: list(gradloom.grad(lambda *a: op(*a).sum(), argnums=(0, 1, 2))(*given)))
    assert graph.describe(*(nd.ones(5) for _ in range(3))).count("<lambda>") <= 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arithmetic_is_pythons(dtype):
    def python(x, y):
        return x // y, x % y, max(x, y), min(x, y), x * x - y * y

    numbers = np.array([-math.inf, -7.5, -1, -0.0, 0.1, 1, 1.1, 2.5, 1e30, math.inf, math.nan], dtype)
    x, y = np.meshgrid(numbers, numbers)
    with np.errstate(all="ignore"):
        expected = np.array([python(a, b) for a, b in zip(x.flat, y.flat, strict=True)], dtype)
    found = gradloom.elementwise(python)(*(nd.array(each.ravel(), dtype=dtype) for each in (x, y)))
    for actual, wanted in zip(found, expected.T, strict=True):
        assert_same_bits(actual, wanted)


def test_a_graph_and_a_rule_see_a_changed_constant_at_every_shape():
    scale = 2.0

    @gradloom.elementwise
    def scaled(x):
        return x * scale

    reversed_ = gradloom.elementwise(lambda x: x, grad=lambda g: g * -scale)
    graph = CachedFunction(lambda x: [scaled(x)])
    for scale in (2.0, 5.0):
        assert [graph(nd.ones(size))[0].asnumpy()[0] for size in (1, 2)] == [scale] * 2
        assert float(autograd.value_and_grad(reversed_)(1.0)[1]) == -scale
