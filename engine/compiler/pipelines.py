"""Numba's pipeline, stopped at LLVM's language. ``objects`` does the rest, once for each kernel.

Numba would optimise each function three times, and make machine code of each helper although only its callers run.
"""

from types import CodeType

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, StateDict
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class Unoptimised(JITCodeLibrary):
    """A function and its helpers, linked into one module."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "gradloom_lowering"

    def run_pass(self, state: StateDict) -> bool:
        state.flags.no_compile = True
        super().run_pass(state)
        state.library.finalize()
        handle = object().__sizeof__  # Numba knows a function by a built-in one, which in this case nothing calls
        state.targetctx.insert_user_function(handle, state.cr.fndesc, [state.library])
        state.cr = state.cr._replace(cfunc=handle)
        return True


class Pipeline(Compiler):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.state.library = Unoptimised(self.state.targetctx.codegen(), "kernel")

    def define_pipelines(self) -> list[PassManager]:
        """Two slow passes are for array expressions, which spans do not have, and for inner functions."""
        (manager,) = super().define_pipelines()
        has_inner = any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts)
        idle = {NopythonRewrites} if has_inner else {NopythonRewrites, InlineClosureLikes}
        kept = [(each, what) for each, what in manager.passes if each not in idle]
        manager.passes = [(_Lowering if each is NativeLowering else each, what) for each, what in kept]
        manager.finalize()
        return [manager]
