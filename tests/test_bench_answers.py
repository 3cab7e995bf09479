"""`sealegs bench answers`, and its baselines against their formulas."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import vectors
from keel_formula import softmax
from test_bench_runs import write_set

from sealegs.bench.teaching.baselines import logistic_regression, proker

X, S, T, LABELS = vectors(6), vectors(9, 1), vectors(4, 2), np.arange(9) % 3
TENSORS = [torch.from_numpy(each) for each in (X, S, LABELS, T)]


def test_proker_follows_its_formula():
    settings = list(proker(*TENSORS))
    weights = np.linalg.solve(np.exp(-2 * (1 - S @ S.T)) + 0.1 * np.eye(9), np.eye(4)[LABELS] - S @ T.T)
    assert len(settings) == 18
    np.testing.assert_allclose(settings[4], X @ T.T + np.exp(-2 * (1 - X @ S.T)) @ weights, atol=1e-5)


def test_logistic_regression_reaches_what_plain_descent_reaches():
    weights, bias = np.zeros((16, 3)), np.zeros(3)
    for _ in range(3000):
        errors = softmax(S @ weights + bias) - np.eye(3)[LABELS]
        weights, bias = weights - 0.2 * (S.T @ errors + weights / 10), bias - 0.2 * errors.sum(axis=0)
    found = next(logistic_regression(*TENSORS)).softmax(dim=1)
    np.testing.assert_allclose(found, np.pad(softmax(X @ weights + bias), ((0, 0), (0, 1))), atol=2e-3)


def test_the_command_draws_each_line_at_each_count(sealegs):
    command = ["bench", "answers", write_set(Path("set")), "--draws", 1]
    assert "| Answers a class | 0 | 1 | 16 (only 3.0) |" in sealegs(*command, "--counts", "1,16,0").out
    points = list(csv.DictReader(Path("bench-results/answers.csv").read_text().splitlines()))
    assert len(points) == 3 * 3 + 2 * 2
    whole_half = {p["accuracy"] for p in points if p["answers"] == "12" and p["line"].startswith("keel")}
    assert len(whole_half) == 1
    assert Path("bench-results/answers.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("flags", "message"), [(["--method", "tda"], "cannot be taught"), (["--counts", "x"], "0,1,4")]
)
def test_what_cannot_be_drawn_is_refused(sealegs, flags, message):
    assert message in sealegs("bench", "answers", write_set(Path("set"), 8), *flags, status=1).err
