import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn
from tests.helpers import assert_close

TWO = [mx.cpu(0), mx.cpu(1)]


def parameter(name="w", ctx=None, shape=(2,), **options):
    param = gluon.Parameter(name, shape=shape, **options)
    param.initialize("zeros", ctx)
    return param


def backward(*params):
    """Gives the n-th copy of each parameter the gradient n."""
    with autograd.record():
        heads = [n * copy for param in params for n, copy in enumerate(param.list_data(), 1)]
    autograd.backward(heads)


def values(param):
    return [copy.asnumpy().flat[0] for copy in param.list_data()]


def sgd(*params, momentum=0, **options):
    return gluon.Trainer(list(params), "sgd", {"learning_rate": 1, "momentum": momentum}, **options)


def test_each_step_sees_the_parameters_as_they_are_then():
    a, b = parameter("a"), parameter("b", lr_mult=3)
    trainer = sgd(a, b, a, momentum=0.5)

    def step():
        backward(*[param for param in (a, b) if param.grad_req != "null"])
        trainer.step(2)
        return values(a) + values(b)

    assert step() == [-0.5, -1.5]
    assert a.grad().asnumpy().tolist() == [1, 1]
    b.grad_req = "null"
    assert step() == [-1.25, -1.5]
    b.grad_req, b.lr_mult = "write", 1
    a.reset_ctx(mx.cpu(1))
    trainer.set_learning_rate(2)
    assert step() == [-2.625, -3.25]


@pytest.mark.parametrize(
    ("options", "expected"), [({}, [-3, -3]), ({"update_on_kvstore": False}, [-3, -3]), ({"kvstore": None}, [-1, -2])]
)
def test_several_devices(options, expected):
    param = parameter(ctx=TWO)
    trainer = sgd(param, **options)
    backward(param)
    trainer.step(1)
    assert (values(param), trainer.optimizer.num_update) == (expected, 1)


def test_gradients_can_be_changed_between_the_two_halves():
    param = parameter(ctx=TWO)
    trainer = sgd(param)
    backward(param)
    trainer.allreduce_grads()
    for grad in param.list_grad():
        grad *= 10
    trainer.update(1)
    assert values(param) == [-30, -30]


def test_a_stale_gradient_stops_the_whole_step_or_is_skipped():
    a, b = parameter("a"), parameter("b")
    trainer = sgd(a, b)
    backward(a, b)
    trainer.step(1)
    backward(a)
    with pytest.raises(UserWarning, match=r"'b' on cpu\(0\).*ignore_stale_grad"):
        trainer.step(1)
    assert values(a) + values(b) == [-1, -1]
    trainer.step(1, ignore_stale_grad=True)
    assert values(a) + values(b) == [-2, -1]


def test_a_device_without_a_fresh_gradient_adds_nothing():
    param = parameter(ctx=TWO)
    trainer = sgd(param)
    backward(param)
    trainer.step(1)
    with autograd.record():
        head = param.data(mx.cpu(1)) * 10
    head.backward()
    trainer.step(1, ignore_stale_grad=True)
    assert values(param) == [-13, -13]


def test_a_failed_batch_changes_no_weight_and_training_goes_on():
    param = parameter()
    trainer = sgd(param, momentum=0.5)
    with autograd.record():
        head = param.data() * nd.take(nd.ones(2), nd.array([0, 9]), mode="raise")
    head.backward()
    trainer.step(1)
    with pytest.raises(IndexError, match="take"):
        param.data().wait_to_read()
    backward(param)
    trainer.step(1)
    with pytest.raises(IndexError, match="take"):
        trainer._updaters[0].states[0].wait_to_read()
    assert values(param) == [-1]


@pytest.mark.parametrize("options", [{}, {"update_on_kvstore": False}])
def test_training_resumes_exactly(tmp_path, options):
    def run(trainer, param):
        for _ in range(3):
            backward(param)
            trainer.step(1)
        return values(param)

    param, twin = parameter(ctx=TWO), parameter("other", TWO)
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.5)
    settings = {"learning_rate": 0.5, "wd": 0.1, "rescale_grad": 0.25, "lr_scheduler": schedule}
    trainer, resumed = gluon.Trainer([param], "nadam", settings, **options), gluon.Trainer([twin], "nadam", **options)
    run(trainer, param)
    trainer.save_states(tmp_path / "states")
    twin.set_data(param.data(mx.cpu()))
    resumed.load_states(tmp_path / "states")
    assert run(resumed, twin) == run(trainer, param)


def test_states_find_their_parameters_in_a_copy_whose_names_sort_differently(tmp_path):
    def network(*names):
        params = {name: parameter(name, lr_mult=10**i) for i, name in enumerate(names)}
        return list(params.values()), gluon.Trainer(params, "sgd", {"learning_rate": 1, "momentum": 0.5})

    (params, trainer), (twins, resumed) = network("dense0", "dense1", "dense2"), network("dense8", "dense9", "dense10")
    backward(*params)
    trainer.step(1)
    trainer.save_states(tmp_path / "states")
    resumed.load_states(tmp_path / "states")
    backward(*twins)
    resumed.step(1)
    assert [values(twin) for twin in twins] == [[-1.5], [-15], [-150]]


def coasting(tmp_path, saved, rebuilt, loads_values=()):
    """Gives the n-th saved parameter the momentum n. The result is the momentum that each rebuilt one resumes with."""
    params = [parameter(name, lr_mult=-n) for n, name in enumerate(saved.split(), 1)]
    trainer = sgd(*params, momentum=1)
    backward(*params)
    trainer.step(1)
    trainer.save_states(tmp_path / "states")
    twins = [parameter(name, lr_mult=0) for name in rebuilt.split()]
    for twin, n in zip(twins, loads_values, strict=False):
        twin.set_data(params[n - 1].data())
    before, resumed = [values(twin)[0] for twin in twins], sgd(*twins)
    resumed.load_states(tmp_path / "states")
    backward(*twins)
    resumed.step(1)
    return [values(twin)[0] - start for twin, start in zip(twins, before, strict=True)]


@pytest.mark.parametrize(
    ("saved", "rebuilt", "expected"),
    [
        ("a b c", "c a b", [3, 1, 2]),
        ("dense0_w dense1_w", "dense1_w dense2_w", [1, 2]),
        ("dense0_w conv0_w dense1_w", "dense10_w dense9_w conv4_w", [3, 1, 2]),
        ("net0_gamma net0_beta", "copy_beta copy_gamma", [2, 1]),
        ("w w", "w w", [1, 2]),
    ],
)
def test_states_go_by_name_without_counters_and_prefix(tmp_path, saved, rebuilt, expected):
    assert coasting(tmp_path, saved, rebuilt) == expected


@pytest.mark.parametrize(("saved", "rebuilt"), [("dense0_w dense1_w", "dense0_w dense1_w"), ("a b", "c d")])
def test_states_follow_the_saved_values_where_names_say_nothing(tmp_path, saved, rebuilt):
    assert coasting(tmp_path, saved, rebuilt, loads_values=[2, 1]) == [2, 1]


def test_states_are_not_given_out_by_guessing(tmp_path):
    with pytest.raises(ValueError, match="'a', 'b', which cannot be told apart among 'b', 'c'"):
        coasting(tmp_path, "a b", "b c")


@pytest.mark.parametrize("ctx", [None, TWO])
@pytest.mark.parametrize("write", ["load", "set_data", "assign", "initialize"])
def test_master_weights_do_not_undo_a_write(tmp_path, write, ctx):
    param, params = parameter(ctx=ctx, dtype="float16"), gluon.ParameterDict()
    params.update({"w": param})
    params.save(tmp_path / "zeros")
    trainer, after = gluon.Trainer(params, "sgd", {"learning_rate": 1, "multi_precision": True}), []
    for _ in range(2):
        backward(param)
        trainer.step(1)
        after.append(values(param))
        match write:
            case "load":
                params.load(tmp_path / "zeros")
            case "set_data":
                param.set_data([0, 0])
            case "assign":
                for copy in param.list_data():
                    copy[:] = 0
            case "initialize":
                param.initialize("zeros", ctx, force_reinit=True)
    assert after[0] == after[1]


def test_states_that_do_not_fit_change_nothing(tmp_path):
    param, path = parameter(), tmp_path / "states"
    trainer = sgd(param, momentum=0.5)
    backward(param)
    trainer.step(1)
    others = {
        "2 parameters": sgd(param, parameter("b")),
        r"'w' has shape \(2,\)": sgd(parameter(shape=(3,))),
        "those of Adam": gluon.Trainer([param], "adam"),
    }
    for message, other in others.items():
        other.save_states(path)
        with pytest.raises(ValueError, match=message):
            trainer.load_states(path)
    for message, data in {"damaged": path.read_bytes()[:-30], "pickle": pickle.dumps({})}.items():
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"load_states.*{message}"):
            trainer.load_states(path)
    backward(param)
    trainer.step(1)
    assert values(param) == [-2.5]


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    trainer, path = sgd(parameter()), tmp_path / "states"
    path.write_text("earlier")
    trainer._updaters[0].states[0] = object()
    with pytest.raises(TypeError, match="only arrays"):
        trainer.save_states(path)
    assert path.read_text() == "earlier"


def test_bad_input():
    with pytest.raises(ValueError, match="collect_params"):
        gluon.Trainer([np.ones(2)], "sgd")
    with pytest.raises(ValueError, match="batch_size"):
        sgd(parameter()).step(0)
    with pytest.raises(mx.MXNetError, match="'w' has not been initialized"):
        sgd(gluon.Parameter("w", shape=(2,))).step(1)


def sample(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).uniform(0, 2, shape))


@pytest.mark.parametrize("optimizer", ["adam", "nadam", "sgd"])
def test_training_that_is_resumed_equals_training_that_went_on(optimizer, tmp_path):
    def start():
        net = nn.HybridSequential()
        net.add(nn.Dense(2, use_bias=False), nn.BatchNorm())
        net.initialize()
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)
        return net, gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1, "lr_scheduler": schedule})

    def train(net, trainer):
        for seed in range(3):
            with autograd.record():
                y = net(sample(4, 3, seed=seed))
            y.backward(sample(4, 2))
            trainer.step(4)
        return net(sample(4, 3))

    first, second = start(), start()
    train(*first)
    first[0].save_parameters(str(tmp_path / "net"))
    first[1].save_states(str(tmp_path / "trainer"))
    second[0].load_parameters(str(tmp_path / "net"))
    second[1].load_states(str(tmp_path / "trainer"))
    assert_close(train(*second), train(*first))
