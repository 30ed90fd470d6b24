"""The examples, at small sizes."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import gradloom as mx

from .helpers import assert_close

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    def output_of(example, *arguments):
        command = [sys.executable, EXAMPLES / example, *arguments]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
        assert finished.returncode == 0, finished.stderr
        assert "100%" in finished.stderr  # the progress bar
        return finished.stdout

    return output_of


def test_the_demo_reads_98_percent_of_unseen_digits(run, tmp_path):
    output = run("digits.py")
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 98
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_lstm_learns_a_repeated_phrase(run, tmp_path):
    (tmp_path / "text.txt").write_text("warp and weft; " * 40)
    output = run("char_lstm.py", "text.txt", "--steps=200", "--hidden=32", "--window=16", "--batch=8", "--write=90")
    assert "warp and weft; warp and weft" in output


def test_a_checkpoint_with_a_loss_head_runs_in_batches(run, tmp_path):
    samples, weight = np.random.default_rng(0).normal(size=(2, 5, 3))
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, no_bias=True, name="fc")
    symbol = mx.sym.SoftmaxOutput(scores, name="softmax")
    mx.model.save_checkpoint(tmp_path / "model", 0, symbol, {"fc_weight": mx.nd.array(weight)}, {})
    np.save(tmp_path / "samples.npy", samples)
    output = run("run_checkpoint.py", "model-symbol.json", "model-0000.params", "samples.npy", "--batch=2")
    assert output.startswith("softmax_output: shape (5, 5)")
    assert_close(np.load(tmp_path / "outputs.npz")["softmax_output"], softmax(samples @ weight.T, 1))


def test_the_orbit_is_recovered(run):
    found = re.findall(r"([\d.]+) \(true", run("fit_with_scipy.py", "--points=500"))
    np.testing.assert_allclose(np.array(found, float), [2, 0.6, 5], atol=0.01)


def test_the_warped_average_keeps_the_peak_that_the_mean_smears(run):
    output = run("soft_dtw.py", "--series=8", "--length=40", "--steps=60")
    smeared, kept = map(float, re.findall(r"peak ([\d.]+)", output))
    assert smeared < 0.6 and 0.8 < kept < 1.1


def test_the_wave_speed_is_recovered(run, tmp_path):
    assert int(re.search(r"explains (\d+)%", run("wave_inversion.py", "--side=48", "--steps=30"))[1]) > 70
    assert (tmp_path / "wave_speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_posterior_covers_the_truth(run, tmp_path):
    found = np.array(re.findall(r"([\d.]+) \+- ([\d.]+) \(true ([\d.]+)", run("hmc.py", "--draws=500")), float)
    mean, spread, truth = found.T
    assert len(found) == 3 and all(abs(mean - truth) < 3 * spread) and all(spread < 0.15 * truth)
    assert (tmp_path / "posterior.png").read_bytes().startswith(b"\x89PNG")
