"""Checkpoints with each gate's weights apart, so that they pass between fused cells and single ones."""

from collections.abc import Callable, Sequence

from gradloom import model
from gradloom.ops.core.primitive import as_list
from gradloom.sym import Symbol

from .rnn_cell import BaseRNNCell, Weights

Cells = BaseRNNCell | Sequence[BaseRNNCell]


def save_rnn_checkpoint(
    cells: Cells, prefix: model.Prefix, epoch: int, symbol: Symbol | None, arg_params: Weights, aux_params: Weights
) -> None:
    """``model.save_checkpoint``, after the cells' ``unpack_weights``."""
    for cell in as_list(cells):
        arg_params = cell.unpack_weights(arg_params)
    model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Cells, prefix: model.Prefix, epoch: int) -> tuple[Symbol, Weights, Weights]:
    """``model.load_checkpoint``, and then the cells' ``pack_weights``."""
    symbol, args, aux = model.load_checkpoint(prefix, epoch)
    for cell in as_list(cells):
        args = cell.pack_weights(args)
    return symbol, args, aux


def do_rnn_checkpoint(cells: Cells, prefix: model.Prefix, period: int = 1) -> Callable[..., None]:
    """``callback.do_checkpoint`` with ``save_rnn_checkpoint``."""

    def callback(iter_no: int, sym: Symbol | None, arg: Weights, aux: Weights) -> None:
        if (iter_no + 1) % max(period, 1) == 0:
            save_rnn_checkpoint(cells, prefix, iter_no + 1, sym, arg, aux)

    return callback
