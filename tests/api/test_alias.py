import subprocess
import sys

import pytest

import gradloom as mx
from tests.helpers import run_python


def test_submodules_are_gradlooms_own_and_keep_their_names():
    output = run_python("""
        import sys
        mx.alias_mxnet()
        mx.alias_mxnet()
        import mxnet, mxnet.ndarray.random, mxnet.symbol, mxnet.autograd, mxnet.gluon.nn, mxnet.context, mxnet.kv
        from mxnet.base import MXNetError, NotImplementedForSymbol
        from mxnet.gluon.data.vision import transforms
        from mxnet.gluon.trainer import Trainer
        from mxnet.io.io import DataBatch
        from mxnet.ndarray._internal import _plus
        from mxnet.ndarray.ndarray import NDArray, py_slice, _DTYPE_NP_TO_MX, _STORAGE_TYPE_STR_TO_ID
        assert (mxnet.__version__, mxnet.nd) == ("1.9.1", nd) and mx.__version__ != "1.9.1"
        assert MXNetError is mx.MXNetError and Trainer is mx.gluon.Trainer and NDArray is nd.NDArray
        for name, module in list(sys.modules.items()):
            if name.startswith("mxnet."):
                assert module.__name__.startswith("gradloom") and sys.modules[module.__spec__.name] is module
        for name in ("mxnet.nothing", "mxnet.cpu"):
            try:
                __import__(name)
            except ModuleNotFoundError as error:
                print(error)
    """)
    nothing, function = output.splitlines()
    assert (nothing, function) == ("No module named 'mxnet.nothing'", "No module named 'mxnet.cpu'")


def test_what_is_absent_can_be_imported_and_raises_when_called():
    output = run_python("""
        mx.alias_mxnet()
        import mxnet.rtc, mxnet.contrib.quantization
        from mxnet.base import _LIB, py_str
        assert py_str(b'name') == py_str('name') and mx.util.get_gpu_count() == mx.context.num_gpus()
        assert mxnet.contrib.nd is nd.contrib and not isinstance(nd.ones(1), mxnet.rtc.CudaModule)
        class Mine(mxnet.operator.NumpyOp):
            pass
        for function in (autograd.get_symbol, Mine, mxnet.profiler.Task, mxnet.contrib.quantization.quantize_net):
            try:
                function(1)
            except mx.MXNetError as error:
                print(str(error).split("gradloom has no ")[1].split()[0])
    """)
    assert output.split() == ["get_symbol;", "older", "marks", "quantization"]


def test_what_is_absent_gives_no_false_answer():
    output = run_python("""
        import typing
        mx.alias_mxnet()
        from mxnet.contrib.amp import amp
        assert amp._amp_initialized is False and amp._loss_scaler is None
        assert not amp and not mx.rtc and not nd.contrib.quantize
        class Mine(mx.rtc.CudaModule):
            pass
        assert Mine and issubclass(Mine, mx.rtc.CudaModule) and type(nd.ones(1)) != mx.rtc.CudaModule
        typing.Optional[mx.rtc.CudaModule], mx.rtc.CudaModule | None
        flag = amp.some_flag
        for use in (bool, float, int, list, np.float32, lambda x: x == 0, lambda x: "a" != x, lambda x: "a" in x):
            try:
                print(use(flag))
            except (mx.MXNetError, ValueError) as error:  # NumPy raises its own, from ours
                assert "mixed precision" in str(error.__cause__ or error)
    """)
    assert output == ""


def test_what_libraries_rely_on():
    run_python("""
        import pickle
        mx.alias_mxnet()
        import mxnet
        from mxnet.gluon.block import _flatten, _regroup
        x = nd.array([[1, 2]])
        assert np.float is float and type(mxnet.gluon.nn.Dense(1)).__module__ == "mxnet.gluon.nn.basic_layers"
        assert nd.broadcast_mul(x, x, axis=1).asnumpy().tolist() == [[1, 4]]
        assert x.zeros_like(dtype="int8").dtype == x.dtype
        leaves, format = _flatten([x, [None, x]], "input")
        assert format == [0, [-1, 0]] and _regroup(leaves, format)[1][1] is x
        for array in (x, x.tostype("csr"), x.as_np_ndarray()):
            assert b"gradloom" not in (pickled := pickle.dumps(array))
            assert type(twin := pickle.loads(pickled)) is type(array) and twin.asnumpy().tolist() == [[1, 2]]
        assert mxnet.gluon.loss.L1Loss()(x.T, 0 * x.T, nd.array([1, 3])).asnumpy().tolist() == [2, 4]
    """)


def test_the_default_device_can_be_set_as_in_mxnet():
    with mx.cpu(1):
        mx.Context.default_ctx = mx.cpu(2)
        assert mx.nd.ones(1).context == mx.Context._default_ctx.value == mx.cpu(2)
    assert mx.Context.default_ctx == mx.cpu()


def test_another_mxnet_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "mxnet", sys)
    with pytest.raises(mx.MXNetError, match="imported already"):
        mx.alias_mxnet()


SCRIPT = """
import multiprocessing, sys
import mxnet as mx
from mxnet.ndarray import ones
from neighbour import STATUS

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(mx.__name__, sys.argv[1:], pool.apply_async(len, [ones(3)]).get(120))
    sys.exit(STATUS)
"""


@pytest.mark.parametrize(("folder", "program"), [(".", ["code/script.py"]), ("code", ["-m", "script"])])
def test_running_a_script(tmp_path, folder, program):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    (tmp_path / "code/neighbour.py").write_text("STATUS = 3")
    command = [sys.executable, "-m", "gradloom", *program, "-m", "--", "--help"]
    job = subprocess.run(command, cwd=tmp_path / folder, capture_output=True, text=True)
    assert (job.stderr, job.stdout, job.returncode) == ("", "mxnet ['-m', '--', '--help'] 3\n", 3)


@pytest.mark.slow
def test_after_warming_a_dense_network_of_other_sizes_compiles_nothing():
    subprocess.run([sys.executable, "-m", "gradloom", "--warm"], check=True)
    output = run_python("""
        import sys
        net = mx.gluon.nn.Dense(100, "relu")
        net.initialize()
        net(nd.random.uniform(shape=(5, 77))).wait_to_read()
        print("numba" in sys.modules)
    """)
    assert output.strip() == "False"


def test_switches_and_features_are_honest():
    with mx.util.np_shape():
        assert mx.util.is_np_shape() and not mx.util.is_np_array()
    assert not mx.util.is_np_shape()
    assert mx.util.use_np(mx.util.is_np_array)() and not mx.util.is_np_array()
    assert mx.runtime.Features().is_enabled("lapack") and not mx.runtime.Features().is_enabled("MKLDNN")


def test_a_logger_writes_each_line_once(tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger("run", str(tmp_path / "log"), level=mx.log.INFO)
    logger.info("epoch 1")
    logger.handlers.pop().close()
    assert (tmp_path / "log").read_text().count("epoch 1") == 1
