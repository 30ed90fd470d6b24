"""Each job runs unchanged under ``python -m gradloom`` and under the real MXNet, and gives the same numbers."""

import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ..mxnet.peer import ENVIRONMENT

OURS, THEIRS = os.environ["LIBRARY_PYTHONS"].split(os.pathsep)
ABSENT = ("mxnet.base.NDArrayHandle", "mxnet.contrib.amp")  # what the libraries mention and gradloom lacks
FORECASTERS = "deepar transformer mqcnn nbeats deepstate wavenet lstnet feedforward"
JOBS = {
    "forecasting": " ".join(f"{name}-eager {name}-hybridized" for name in FORECASTERS.split()),
    "vision": """cifar_resnet20_v1 resnet18_v1b se_resnet18_v1 mobilenetv3_small resnest14
        squeezenet1.1 ssd yolo faster_rcnn center_net deformable_center_net fcn pspnet deeplab pose""",
    "language": "bert bert_classifier translation awd_lstm elmo beam_search word_vectors loaders",
    "book": "regression classifiers hybridized language_model transformer bert detection recommender",
}


def results_of(command, module, name, folder, **variables):
    folder.mkdir()
    script = Path(__file__).with_name("jobs") / "run.py"
    environment = os.environ | variables | {"MXNET_HOME": str(folder), "MPLBACKEND": "Agg"}
    done = subprocess.run([*command, script, module, name], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"under {folder.name}:\n{done.stderr[-5000:]}"
    return dict(np.load(folder / "results.npz"))


def assert_agree(ours, theirs):
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        assert np.isfinite(expected).all(), key
        # One value on the other side of a ReLU's kink changes a deep net's gradient by a share of a percent.
        allowed = (1e-2 if key.startswith("gradient") else 2e-4) * np.abs(expected.astype(float)).max(initial=0) + 1e-7
        np.testing.assert_allclose(ours[key], expected, rtol=0, atol=allowed, err_msg=key, strict=True)


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in JOBS for name in JOBS[module].split()])
def test_a_job_gives_mxnets_numbers(module, name, tmp_path):
    theirs = results_of([THEIRS], module, name, tmp_path / "mxnet", **ENVIRONMENT)
    ours = results_of([OURS, "-m", "gradloom"], module, name, tmp_path / "gradloom")
    assert_agree(ours, theirs)


@pytest.mark.parametrize(
    "commands", list(itertools.permutations([[THEIRS], [OURS, "-m", "gradloom"]])), ids=["in", "out"]
)
def test_predictors_and_pickles_pass_both_ways(commands, tmp_path):
    written = results_of(commands[0], "exchange", "write", tmp_path / "writer", **ENVIRONMENT)
    assert_agree(results_of(commands[1], "exchange", "read", tmp_path / "reader", **ENVIRONMENT), written)


def test_the_names_that_the_libraries_use_are_there(tmp_path):
    theirs = results_of([THEIRS], "names", "names", tmp_path / "mxnet")["names 0"]
    ours = results_of([OURS, "-m", "gradloom"], "names", "names", tmp_path / "gradloom")["names 0"]
    assert len(theirs) > 500
    assert not [name for name in sorted(set(theirs) - set(ours)) if not name.startswith(ABSENT)]
