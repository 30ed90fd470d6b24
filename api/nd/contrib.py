"""The operators that MXNet keeps under ``contrib``."""

from gradloom._support.lazy import absent_operators
from gradloom._support.symbols.internal_names import unregistered_under
from gradloom.ops import registry

from ._control_flow import cond, foreach, while_loop
from ._distributions import Distributions
from ._exports import export, operators_under
from ._spellings import SyncBatchNorm
from ._updates import (
    adamw_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)

rand_zipfian = Distributions(registry.__getitem__)._rand_zipfian

__all__ = [
    "SyncBatchNorm",
    "adamw_update",
    "cond",
    "foreach",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "rand_zipfian",
    "while_loop",
]
__all__ += export(globals(), operators_under("contrib_") | unregistered_under("contrib_"))
__getattr__ = absent_operators(__name__)
