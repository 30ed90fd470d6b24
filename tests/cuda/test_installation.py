"""What happens where CUDA, or a part of it, is missing."""

from tests.helpers import run_python

WITHOUT_CUDA = "import sys\nsys.modules.update(cupy=None, numba_cuda=None, cuda=None)\n"
ASK_FOR_A_GPU = """
try:
    nd.ones(1, mx.gpu())
except mx.MXNetError as error:
    print(mx.context.num_gpus(), error)
"""


def test_the_cpu_imports_no_cuda():
    code = "import sys\nnd.ones(2).asnumpy()\nnd.waitall()\nprint({'cupy', 'cuda', 'numba.cuda'} & set(sys.modules))"
    assert run_python(code, NUMBA_ENABLE_CUDASIM=None) == "set()"


def test_missing_packages_are_named():
    output = run_python(WITHOUT_CUDA + ASK_FOR_A_GPU, NUMBA_ENABLE_CUDASIM=None)
    assert output.startswith("0 ones: gpu(0)") and "pip install 'gradloom[cuda]'" in output


def test_the_simulator_needs_no_cuda_package():
    code = "x = nd.ones((2, 3), mx.gpu())\nprint(nd.dot(x, x.T).sum().asscalar())"
    assert run_python(WITHOUT_CUDA + code, NUMBA_ENABLE_CUDASIM=1) == "12.0"


WITH_A_FAKE_CUPY = """
from unittest import mock
from gradloom.engine.cuda import packages
fake = mock.MagicMock()
fake.cupy.cuda.Device.return_value.compute_capability = "90"
vars(packages).update(cupy=fake.cupy, driver=fake.driver, runtime=fake.runtime)
from gradloom.engine.cuda.hardware import Hardware
for current in (0, 77):
    fake.driver.ctxGetCurrent.return_value = current
    with Hardware(3).selected():
        pass
    print({call.args for call in fake.driver.ctxSetCurrent.mock_calls} or None, end=" ")
device = fake.cupy.cuda.Device
print({call.args for call in device.call_args_list}, device.return_value.__exit__.called, fake.runtime.setDevice.called)
"""


def test_a_thread_goes_back_to_its_own_context_and_to_no_other():
    assert run_python(WITH_A_FAKE_CUPY) == "None {(77,)} {(3,)} False False"
