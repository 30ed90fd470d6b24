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
