"""What we assume of Numba's internals and llvmlite's, one thing at a time. With a new Numba, start here."""

import ast
import ctypes
import importlib.util
import random
import re
import threading
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba import types
from numba.extending import intrinsic, lower_builtin, overload

from gradloom.autograd.derive.differentiating.stretches import GENERATOR_BYTES
from gradloom.engine.compiler import internals, objects
from gradloom.engine.compiler.internals import compile_for, inner_jit, unoptimised_jit

ROOT = Path(__file__).parents[3]
PRIVATE = re.compile(
    r"numba\.(core|np|cpython|parfors|misc|_)|\.(call_conv|fndesc|targetoptions|target_context|type_annotation"
    r"|_can_compile|_compiler|_dispatcher|_frozen|_getvalue|_overload_func|meminfo)\b"
)


def twice(x):
    return 2 * x


def generated(emit, signature):
    """A Numba function whose body is generated."""
    step = intrinsic(lambda typing, x: (signature, lambda context, builder, _, values: emit(context, builder, *values)))
    return numba.njit(lambda x: step(x))


def test_no_other_module_uses_them():
    for folder in ("engine", "ops", "autograd", "graph", "api"):
        for path in (ROOT / folder).rglob("*.py"):
            if path.name != "internals.py":
                found = PRIVATE.search(ast.unparse(ast.parse(path.read_text())))
                assert not found, f"{path} uses {found[0]}"


def test_the_short_pipeline_links_helpers_and_optimises_nothing():
    helper = unoptimised_jit(twice)
    result = compile_for(unoptimised_jit(lambda x: helper(x) + helper(3)), [types.int64])
    machine_code, bitcode = internals.code_of(result)
    module = llvm.parse_bitcode(bitcode)
    assert machine_code is None and "alloca" in str(module.get_function(internals.symbol_of(result)))
    assert [function.is_declaration for function in module.functions if "twice" in function.name] == [False]
    assert helper.signatures == [(types.int64,)]  # and none for the literal


def test_the_short_pipeline_still_inlines_inner_functions():
    result = compile_for(unoptimised_jit(lambda x: (lambda y: x + y)(1.0)), [types.float64])
    assert result.signature.return_type == types.float64


def test_ordinary_code_comes_as_an_object_file_without_wrappers():
    result = compile_for(inner_jit(twice, [], {}), [types.float32])
    machine_code, bitcode = internals.code_of(result)
    assert internals.symbol_of(result).encode() in machine_code and "cpython" not in str(llvm.parse_bitcode(bitcode))


def test_optimised_code_can_be_rewritten():
    def tripled(module, builder):
        assert isinstance(builder, llvm.PassBuilder)
        return llvm.parse_assembly(str(module).replace("shl nsw i64", "mul i64").replace("%arg.x, 1", "%arg.x, 3"))

    dispatcher = numba.njit(twice)
    internals.rewrite_when_optimised(dispatcher, tripled)
    assert dispatcher(5) == 15 and internals.is_rewritten(compile_for(dispatcher, [types.int64]))
    assert not internals.is_rewritten(compile_for(numba.njit(twice), [types.int64]))


def test_a_helper_with_signatures_converts_numbers_and_takes_arrays_as_they_come():
    helper = inner_jit(lambda x, n: x[0] + n, [types.float64(types.float64[::1], types.int8)], {})
    values = np.ones(1)
    values.flags.writeable = False
    assert numba.njit(lambda x: helper(x, 257))(values) == 2


def test_what_a_decorator_was_given():
    loose, fixed = numba.njit(fastmath=True)(twice), numba.njit("f4(f4)")(twice)
    loose(1)
    assert internals.declared_signatures(loose) == [] and internals.options_of(loose)["fastmath"] is True
    assert internals.declared_signatures(fixed) == [types.float32(types.float32)]
    assert type(loose) is internals.CPUDispatcher and type(loose).__name__ == "CPUDispatcher"


def test_the_parts_of_a_vectorized_function():
    loose, fixed = numba.vectorize(twice), numba.vectorize(["f4(f4)"])(twice)
    loose(1)
    assert internals.is_vectorized(loose) and not internals.is_vectorized(numba.njit(twice))
    assert [internals.parts_of_vectorized(each) for each in (loose, fixed)] == [(twice, []), (twice, ["f->f"])]


def test_the_types_of_variables():
    def halve(n):
        half = n / 2
        return half

    assert internals.variable_types(compile_for(numba.njit(halve), [types.int64]))["half"] == types.float64


def test_code_that_refers_to_python_is_told_apart():
    printing, plain = (compile_for(inner_jit(f, [], {}), [types.int64]) for f in (lambda x: print(x), twice))
    assert internals.refers_to_python(printing) and not internals.refers_to_python(plain)


def checked(x):
    if x < 0:
        raise KeyError("negative")
    return x + 1


def test_the_calling_convention():
    result = compile_for(numba.njit(checked), [types.int64])
    llvm.add_symbol("test_checked", internals.address_of(result))

    def by_symbol(context, builder, x):
        raised, value = internals.call_symbol(context, builder, "test_checked", types.int64, [types.int64], [x])
        internals.raise_from_address(builder, raised)
        return value

    for emit in (by_symbol, lambda context, builder, x: internals.call_compiled(context, builder, result, [x])):
        function = generated(emit, types.int64(types.int64))
        assert function(1) == 2
        with pytest.raises(KeyError, match="negative"):
            function(-1)


def test_raising_from_generated_code():
    def emit(context, builder, x):
        with builder.if_then(internals.cgutils.is_not_null(builder, x)):
            internals.raise_new(context, builder, IndexError, "far")
        return x

    with pytest.raises(IndexError, match="far"):
        generated(emit, types.int64(types.int64))(1)


def test_arrays_can_be_taken_apart_and_put_together():
    kind = types.float32[:, :]

    def transposed(context, builder, x):
        data, (rows, columns, down, across), _ = internals.parts_of_array(context, builder, kind, x)
        return internals.make_array(context, builder, kind, data, [columns, rows], [across, down])

    turn, values = generated(transposed, kind(kind)), np.arange(6, dtype="f4").reshape(2, 3)
    np.testing.assert_array_equal(numba.njit(lambda x: turn(x).copy())(values), values.T)
    assert internals.size_of(types.UniTuple(types.int32, 3)) == 12


def test_an_arrays_owners_are_counted():
    kind = types.float64[::1]
    owners = generated(lambda *given: internals.parts_of_array(*given[:2], kind, given[2])[2], types.int64(kind))

    holder = numba.typed.List([np.zeros(1)])
    count = numba.njit(lambda arrays: owners(arrays[0]))
    before = count(holder)
    numba.njit(lambda arrays: arrays.append(arrays[0]))(holder)
    assert count(holder) == before + 1


@pytest.mark.parametrize("which", [0, 1])
def test_the_generators_states(which):
    def emit(context, builder, x):
        return builder.ptrtoint(internals.emit_generator_pointers(context, builder)[which], x.type)

    module = (np.random, random)[which]
    seed, uniform = numba.njit(lambda: module.seed(3)), numba.njit(lambda: module.random())
    normal = numba.njit((lambda: np.random.normal(0, 1), lambda: random.gauss(0, 1))[which])
    address = internals.generator_addresses()[which]
    words = (ctypes.c_uint32 * (GENERATOR_BYTES // 4)).from_address(address)
    assert generated(emit, types.int64(types.int64))(0) == address and len(words) == internals.TWISTER_WORDS + 4
    seed()
    assert words[:2] == [internals.TWISTER_WORDS, 3] and not words[1 + internals.TWISTER_WORDS]
    normal()
    assert words[1 + internals.TWISTER_WORDS]
    state, draws = bytes(words), (normal(), uniform())
    ctypes.memmove(address, state, len(state))
    assert (normal(), uniform()) == draws


def test_the_runtime_names_its_functions():
    internals.start_runtime()
    assert llvm.address_of_symbol("NRT_MemInfo_alloc_aligned") and llvm.address_of_symbol("numba_get_np_random_state")


def test_extensions_are_listed():
    def function():
        pass

    def implementation(*arguments):
        pass

    implementation.__module__ = "gradloom.test"  # or it would count as a user's for the rest of the process
    before = internals.count_of_templates()
    overload(function)(implementation)
    lower_builtin(function)(implementation)
    assert internals.count_of_templates() > before and (function, implementation) in internals.overloads()
    assert implementation in internals.lowerings()


def test_the_settings_can_be_read_afresh(monkeypatch):
    monkeypatch.setattr(internals.config, "LOOP_VECTORIZE", "changed")
    assert internals.config is numba.config and internals.unchanged_config().LOOP_VECTORIZE != "changed"
    assert Path(importlib.util.find_spec("numba").origin).with_name("_version.py").exists()


def test_passes_are_announced_under_the_lock():
    held = []
    with internals.before_each_pass(lambda: held.append(internals.global_compiler_lock.is_locked())):
        numba.njit(twice)(1)
    assert len(held) > 10 and all(held)


def test_the_front_end_keeps_names_and_lines():
    def assign(out):
        out = 1
        return out

    blocks = internals.run_frontend(assign).blocks.values()
    steps = [step for block in blocks for step in block.find_insts(internals.frontend.Assign)]
    lines = [step.loc.line for step in steps if step.target.unversioned_name == "out"]
    assert lines[-1] == assign.__code__.co_firstlineno + 1 and isinstance(steps[0].value, internals.frontend.Arg)


def test_llvmlite_calls_under_one_lock_and_can_compile_without_it(monkeypatch):
    lock, takers = type(objects.llvmlites_lock()), []
    enter = lock.__enter__
    monkeypatch.setattr(lock, "__enter__", lambda self: takers.append(threading.get_ident()) or enter(self))
    compiled = objects.compiled_module("define i64 @seven() {\n%x = add i64 3, 4\nret i64 %x\n}", "seven")
    assert takers and b"seven" in compiled.objects[0]
