"""``python -m gradloom`` puts this folder on ``sys.path``, which is all that a spawned process inherits."""

import sys

from gradloom._compat.alias import alias_mxnet

del sys.modules[__name__]
alias_mxnet()
