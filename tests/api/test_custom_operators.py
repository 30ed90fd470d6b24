"""``CustomOp`` and ``autograd.Function``."""

import gc
import traceback

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd, sym
from gradloom.gluon import nn
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf, run_python


class Mix(mx.operator.CustomOp):
    """``(k a b, a + b)``. It counts and sums its inputs in two states, and keeps ``a`` on itself for backward."""

    def __init__(self, k):
        self.k = k

    def forward(self, is_train, req, in_data, out_data, aux):
        self.a, b = (x.asnumpy() for x in in_data)
        aux[0] += 1
        aux[1][:] = aux[1] + in_data[0] * is_train
        self.assign(out_data[0], req[0], self.k * self.a * b)
        self.assign(out_data[1], req[1], in_data[0] + in_data[1])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        for i, other in enumerate((in_data[1], nd.array(self.a, dtype=self.a.dtype))):
            self.assign(in_grad[i], req[i], self.k * other * out_grad[0] + out_grad[1])


@mx.operator.register("mix")
class MixProp(mx.operator.CustomOpProp):
    def __init__(self, k="1"):
        super().__init__()
        assert isinstance(k, str)
        self.k = float(k)

    def list_arguments(self):
        return ["a", "b"]

    def list_outputs(self):
        return ["product", "total"]

    def list_auxiliary_states(self):
        return ["calls", "seen"]

    def infer_shape(self, in_shape):
        return [in_shape[0]] * 2, [in_shape[0]] * 2, [[1], in_shape[0]]

    def create_operator(self, ctx, shapes, dtypes):
        return Mix(self.k)


def register(name, forward, dtype=None):
    class Prop(mx.operator.CustomOpProp):
        def infer_type(self, in_type):
            return in_type, [dtype or in_type[0]], []

        def create_operator(self, ctx, shapes, dtypes):
            operator = mx.operator.CustomOp()
            operator.forward = lambda is_train, req, in_data, out_data, aux: operator.assign(
                out_data[0], req[0], forward(in_data[0])
            )
            return operator

    mx.operator.register(name)(Prop)


def mixed(F, a, b, calls, seen):
    product, total = F.Custom(a * 2, b, calls, seen, op_type="mix", k=3)
    return F.tanh(product * 0) + product + total


def eager(a, b, calls, seen):
    return mixed(nd, a, b, calls, seen)


def hybridized():
    block = gluon.nn.HybridLambda(mixed)
    block.hybridize(static_alloc=True)
    return block


@pytest.mark.parametrize("make", [lambda: eager, hybridized], ids=["eager", "hybridized"])
@pytest.mark.parametrize("b_req", ["write", "add", "null"])
def test_several_inputs_outputs_and_states_with_interleaved_calls(make, b_req):
    run, firsts, b, calls, seen = make(), [leaf([1, 2]), leaf([5, 6])], leaf([3, 4], b_req), nd.zeros(1), nd.zeros(2)
    b.grad[:] = 100
    with autograd.record():
        outputs = [run(a, b, calls, seen) for a in firsts]
    run(firsts[0], b, calls, seen)
    gc.collect()
    autograd.backward(outputs)
    assert_close(nd.stack(outputs[0], firsts[1].grad, seen), [[23, 56], [20, 26], [12, 16]])
    assert_close(b.grad, {"write": [38, 50], "add": [138, 150], "null": [100, 100]}[b_req])
    assert calls.asscalar() == 3


def test_a_bound_symbol_infers_its_states_and_survives_json():
    symbol = sym.load_json(sym.Custom(a=sym.var("x") + 1, op_type="mix", k=2, name="m").tojson())
    assert (symbol.list_arguments(), symbol.list_auxiliary_states()) == (["x", "m_b"], ["m_calls", "m_seen"])
    assert symbol.list_outputs() == ["m_product", "m_total"]
    executor = symbol.simple_bind(mx.cpu(), x=(2,))
    for _ in range(2):
        assert_close(executor.forward(is_train=True, x=nd.array([1, 2]), m_b=nd.array([3, 4]))[0], [12, 24])
        executor.backward([nd.ones(2), nd.ones(2)])
    assert_close(executor.grad_dict["x"], [7, 9])
    assert_close(executor.aux_dict["m_seen"], [4, 6])


def test_its_first_derivative_is_checked_and_its_second_refused():
    def function(a, b):
        return nd.Custom(a, b=b, seen=nd.zeros(2, dtype="float64"), calls=nd.zeros(1), op_type="mix")

    check_gradients(function, [1, 2], [3, 4], order=1)
    with pytest.raises(NotImplementedError, match="mix"):
        check_gradients(function, [1, 2], [3, 4], order=2)


def test_nesting_and_other_dtypes():
    register("rounded", lambda x: np.rint(x.asnumpy()), np.int64)
    register("nested", lambda x: nd.Custom(x * 2, op_type="rounded").astype("float16"))
    y = nd.Custom(nd.array([0.3, 1.2], dtype="float16"), op_type="nested")
    assert y.dtype is np.float16 and y.asnumpy().tolist() == [1, 2]


class KettleError(ValueError):
    pass


def boil(x):
    raise KettleError("the kettle is empty") from KeyError("tap")


@pytest.mark.parametrize(
    "run", [lambda x: nd.Custom(x, op_type="boil"), lambda x: sym.Custom(sym.var("x") * 2, op_type="boil").eval(x=x)]
)
def test_a_users_exception_arrives_as_it_was_raised(run):
    register("boil", boil)
    with pytest.raises(KettleError) as caught:
        run(nd.ones(1))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "boil"
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_failure_inside_is_never_read_as_zeros_and_bad_calls_are_named():
    register("lookup", lambda x: nd.take(x, x, mode="raise"))
    with pytest.raises(IndexError, match="take"):
        (nd.Custom(nd.array([9]), op_type="lookup") + 1).asnumpy()
    x = nd.ones(2)
    for arrays, name, words in (
        ([x], "nothing", "not been registered"),
        ([x], "mix", "a, b, calls"),
        ([x] * 4, "mix", "calls"),
    ):
        with pytest.raises(MXNetError, match=f"Custom.*{words}"):
            nd.Custom(*arrays, op_type=name)


SQUARE = """
        class Square(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                self.assign(out_data[0], req[0], in_data[0].asnumpy() ** 2)

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], 2 * in_data[0] * out_grad[0])

        @mx.operator.register("square")
        class Prop(mx.operator.CustomOpProp):
            def create_operator(self, ctx, shapes, dtypes):
                return Square()

        block = mx.gluon.nn.HybridLambda(lambda F, x: F.Custom(x + 1, op_type="square") * 3)
        block.hybridize()

        def recorded():
            x = nd.ones(1 << 18)
            x.attach_grad()
            with autograd.record():
                return x, block(nd.Custom(x, op_type="square"))

        def finish(x, y):
            y.backward()
            print(x.grad[-1].asscalar(), flush=True)
"""


def test_it_runs_in_a_forked_child_even_from_a_graph_that_the_parent_recorded():
    code = """
        import multiprocessing
        begun = recorded()
        child = multiprocessing.get_context("fork").Process(target=lambda: [finish(*begun), finish(*recorded())])
        child.start()
        child.join()
        finish(*begun)
        print(child.exitcode)
    """
    assert run_python(SQUARE + code, PYTHONWARNINGS="ignore").split() == ["24.0", "24.0", "24.0", "0"]


def test_it_runs_at_exit_and_may_be_left_half_done():
    code = """
        import atexit
        atexit.register(lambda: finish(*recorded()))
        unfinished, unread = recorded(), recorded()
        unread[1].backward()
    """
    assert run_python(SQUARE + code) == "24.0"


class Swish(autograd.Function):
    def forward(self, x, beta):
        self.save_for_backward(x)
        self.beta = beta
        return x * nd.sigmoid(beta * x)

    def backward(self, g):
        (x,) = self.saved_tensors
        s = nd.sigmoid(self.beta * x)
        g *= s + self.beta * x * s * (1 - s)
        return g, None


class Reverse(autograd.Function):
    def forward(self, x):
        return x

    def backward(self, g):
        assert autograd.is_training() and not autograd.is_recording()
        return nd.array(-g.asnumpy())


def test_a_function_can_be_reused_and_refuses_a_second_derivative():
    swish = Swish()
    check_gradients(lambda x: swish(swish(x, 2), 3), [0.5, -1], order=1)
    with pytest.raises(NotImplementedError, match="Swish"):
        check_gradients(lambda x: swish(x, 2), [0.5, -1], order=2)


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_function_that_returns_its_input(hybridize):
    block, x = gluon.nn.HybridLambda(lambda F, x: Reverse()(x) * 3 + x), leaf([1, 2])
    block.hybridize(hybridize)
    with autograd.record():
        y = block(x)
    y.backward()
    assert_close(x.grad, [-2, -2])


def test_a_function_notices_overwritten_arrays_and_misshapen_gradients():
    class Wrong(Reverse):
        def backward(self, g):
            return g.sum()

    x = leaf([1, 2])
    with autograd.record():
        y, z = Swish()(x, 1), Wrong()(x)
    x[:] = 0
    with pytest.raises(MXNetError, match="Swish saved"):
        y.backward()
    with pytest.raises(ValueError, match=r"Wrong.backward.*\[1\].*\[2\]"):
        z.backward()


def test_a_function_refuses_recorded_arrays_in_a_list():
    with autograd.record(), pytest.raises(TypeError, match="Reverse: arrays in a list"):
        Reverse()([leaf([1])])


def test_results_that_replace_the_given_arrays_are_not_lost():
    class Replacing(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            out_data[0] = 2 * in_data[0]

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0] = 2 * out_grad[0]

    mx.operator.register("replacing")(
        type("Prop", (mx.operator.CustomOpProp,), {"create_operator": lambda *_: Replacing()})
    )
    found = autograd.value_and_grad(lambda x: nd.Custom(x, op_type="replacing"))([3])
    assert_close(nd.concat(*found, dim=0), [6, 2])


def test_a_forward_that_writes_to_a_recorded_input_is_refused():
    class Doubling(Reverse):
        def forward(self, x):
            return x.__imul__(2)

    register("doubling", lambda x: x.__imul__(2))
    for run in (Doubling(), lambda x: nd.Custom(x, op_type="doubling")):
        assert_close(run(nd.ones(1)), [2])
        x = leaf([1])
        with autograd.record(), pytest.raises(MXNetError, match="wrote to an input"):
            run(x * 3)


class Square(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        if (in_data[0].asnumpy() < 0).any():
            raise KeyError("negative")
        in_grad[0][:] = 2 * in_data[0] * out_grad[0]
        out_grad[0][:] = 0


@mx.operator.register("careless_square")
class SquareProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Square()


def test_one_custom_symbol_serves_several_executors_and_shapes():
    symbol = sym.Custom(sym.var("x") + 1, op_type="careless_square") * 3
    executors = [symbol.bind(mx.cpu(), [nd.arange(size)], [nd.ones(size)], "add") for size in (3, 2)]
    for executor in executors:
        executor.forward(is_train=True)
    for executor in executors:
        executor.backward()
    assert_close(nd.concat(*(executor.grad_arrays[0] for executor in executors), dim=0), [7, 13, 19, 7, 13])


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_custom_backward_that_edits_its_head_gradient_harms_no_other(hybridize):
    block = nn.HybridLambda(lambda F, x: x * 5 + F.Custom(x, op_type="careless_square"))
    block.hybridize(hybridize)
    x, head = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        y = block(x)
    y.backward(head)
    assert_close(nd.stack(x.grad, head), [[7, 9], [1, 1]])


def test_an_exception_in_a_custom_backward_leaves_the_library_usable():
    def gradient(values):
        return autograd.value_and_grad(lambda x: nd.Custom(x, op_type="careless_square").sum())(values)[1]

    with pytest.raises(KeyError, match="negative"):
        gradient([-1])
    assert not autograd.is_recording() and gradient([3]).asscalar() == 6


@pytest.mark.filterwarnings("ignore::gradloom.NotCompiled")
def test_each_item_of_a_batch_keeps_its_own_instance():
    def product(a, b):
        return nd.Custom(a, b, nd.zeros(1), nd.zeros(2), op_type="mix", k=2)[0].sum()

    a, b = nd.array([[1, 2], [3, 4]]), nd.array([[5, 6], [7, 8]])
    assert_close(mx.vmap(mx.grad(product, 1))(a, b), 2 * a.asnumpy())
