"""Every public operator against MXNet's, on the calls that its declaration generates."""

import contextlib
import inspect
import itertools
import re

import pytest

import gradloom
from gradloom import MXNetError
from gradloom.ops import registry
from tests.api.test_names import MXNET_NAMES

from .comparing import disagreements, generated, our_outcome, outcome, path_of, with_defaults
from .differences import EXTRA, OTHER_SIGNATURES, REFUSALS, RESULTS
from .peer import Refused

CALLS, MOST_TRIES = 6, 60
ONLY_SPARSE = {"contrib_group_adagrad_update", "sparse_adagrad_update"}  # in MXNet; test_sparse.py compares them
OPERATORS = sorted({op.name for op in registry.values() if op.is_public} - EXTRA - ONLY_SPARSE)


def is_explained(op, arguments, part):
    known = with_defaults(op, arguments)
    return any(
        re.fullmatch(names, op.name)
        and re.match(where, part)
        and applies(*map(known.get, inspect.signature(applies).parameters))
        for names, where, applies, _ in RESULTS
    )


def compare(mxnet, op, arguments, smooth, training):
    """The unexplained differences in one call. Raises ``Refused`` if MXNet does."""
    call = path_of(op.name), arguments, smooth, training
    theirs = mxnet.apply(outcome, *call)
    try:
        ours, is_random = our_outcome(*call)
    except MXNetError as error:
        return [("error", arguments, str(error), None)]
    known = arguments | {"result": ours["output 0"], "training": training}
    parts = [part for part in disagreements(ours, theirs, is_random) if not is_explained(op, known, part)]
    return [(part, arguments | {"training": training}, ours.get(part), theirs.get(part)) for part in parts]


def differences(mxnet, op, purpose):
    compared = 0
    for seed in range(MOST_TRIES):
        arguments, smooth = generated(op, purpose, seed)
        if is_explained(op, arguments, "all"):
            continue
        try:
            yield from compare(mxnet, op, arguments, smooth, training=bool(seed % 2))
            compared += 1
        except Refused as error:
            if "is non-differentiable" in str(error) or "only implemented in GPU" in str(error):
                pytest.skip("MXNet has no gradient")
            if not any(re.fullmatch(names, op.name) and re.search(text, str(error)) for names, text, _ in REFUSALS):
                yield "refusal", arguments, None, str(error)
                compared += 1
        if compared == CALLS:
            return
    assert compared, "no call could be compared"


def differences_in_defaults(mxnet, op):
    """MXNet's signatures hide its defaults, so each option is left out of some calls."""
    for name, parameter in inspect.signature(op).parameters.items():
        calls = (generated(op, "gradients", seed) for seed in range(MOST_TRIES))
        having = (call for call in calls if name in call[0] and name not in op.inputs)
        for arguments, smooth in itertools.islice(having, 2 * (parameter.default is not parameter.empty)):
            del arguments[name]
            with contextlib.suppress(Refused):  # the other arguments need not fit the default
                found = compare(mxnet, op, arguments, smooth, training=True)
                yield from (difference for difference in found if difference[0] != "error")


@pytest.mark.parametrize("name", OPERATORS)
def test_values(mxnet, name):
    assert not list(differences(mxnet, registry[name], "values"))


@pytest.mark.parametrize("name", [name for name in OPERATORS if registry[name].inputs])
def test_gradients(mxnet, name):
    assert not list(differences(mxnet, registry[name], "gradients"))


@pytest.mark.parametrize("name", OPERATORS)
def test_defaults(mxnet, name):
    assert not list(differences_in_defaults(mxnet, registry[name]))


def signatures(mx, paths):
    """The named parameters of each function that exists, with the defaults that its signature shows."""
    import inspect
    import operator

    found = {}
    for path in paths:
        try:
            parameters = inspect.signature(operator.attrgetter(path)(mx.nd)).parameters.values()
        except AttributeError:
            continue
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        found[path] = {p.name: p.default if isinstance(p.default, (int, float, str)) else None for p in named}
    return found


def test_parameters_have_mxnets_names_order_and_defaults(mxnet):
    """gradloom may have more of them, at the end."""
    paths = sorted({*MXNET_NAMES.split(), *(path_of(name) for name in registry if not name.startswith("_"))})
    ours, theirs = signatures(gradloom, paths), mxnet.apply(signatures, paths)
    assert ours.keys() - theirs.keys() == EXTRA
    for path in theirs.keys() - OTHER_SIGNATURES.keys():
        mine, expected = ([name for name in each[path] if name not in ("out", "name")] for each in (ours, theirs))
        assert mine[: len(expected)] == expected, path
        assert all(ours[path][name] == value for name, value in theirs[path].items() if value is not None), path
