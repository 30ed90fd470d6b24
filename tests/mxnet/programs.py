"""Running a function of the library here and in the real MXNet."""

import inspect

import numpy as np

import gradloom


def sample(shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def in_mxnet(mxnet, program, *arguments):
    """``program(mx, *arguments)``. It may use ``np``, ``sample``, and the functions of its own module that it names."""
    needed, pending = {}, [program]
    while pending:
        function = pending.pop()
        needed[function] = source = inspect.getsource(function)
        helpers = (x for name, x in function.__globals__.items() if inspect.isfunction(x) and f"{name}(" in source)
        pending += [x for x in helpers if x not in needed and x.__module__ in (program.__module__, __name__)]
    return mxnet.run("\n".join([*needed.values(), f"result = {program.__name__}(mx, *arguments)"]), arguments=arguments)


def here(program, *arguments):
    with gradloom.name.NameManager():
        return program(gradloom, *arguments)


def assert_agree(ours, theirs, where="result"):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_agree(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert_agree(dict(enumerate(ours)), dict(enumerate(theirs)), where)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=2e-4, atol=2e-5, err_msg=where, strict=True)
    else:
        assert ours == theirs, where


def assert_runs_alike(mxnet, program, *arguments):
    theirs = in_mxnet(mxnet, program, *arguments)
    assert_agree(here(program, *arguments), theirs)
