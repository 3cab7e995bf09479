import numpy as np
import pytest

from sealegs.bench.tables import Table, write_report
from sealegs.scoring import metrics


def test_the_class_mean_covers_the_classes_that_occur():
    hits, labels = np.array([True, True, False, True]), np.array([0, 0, 0, 5])
    assert metrics.accuracy(hits) == 75
    assert metrics.class_mean(hits, labels) == pytest.approx((200 / 3 + 100) / 2)


def test_the_calibration_error_weighs_each_bins_gap_by_its_count():
    confidences = np.array([1.0, 0.96, 0.5, 0.5, 0.1])
    hits = np.array([True, False, True, True, False])
    gaps = 2 * abs(0.5 - 0.98) + 2 * abs(1 - 0.5) + abs(0 - 0.1)
    assert metrics.calibration_error(hits, confidences) == pytest.approx(100 * gaps / 5)


def pair(won, lost, same):
    return np.repeat([True, False, True], [won, lost, same]), np.repeat(
        [False, True, True], [won, lost, same]
    )


def test_the_gains_interval_by_hand():
    # 98 images and two halves more of each kind make 100: 12.5 won and 2.5 lost.
    half = 1.96 * (15 - 10**2 / 100) ** 0.5
    assert metrics.gain_interval([pair(12, 2, 84)]) == pytest.approx((10 - half, 10 + half), abs=1e-3)


def test_the_interval_of_a_mean_of_two_sets_is_narrower_by_root_two():
    one, two = (
        metrics.gain_interval([pair(12, 2, 84)]),
        metrics.gain_interval([pair(12, 2, 84)] * 2, [0.5] * 2),
    )
    assert (np.mean(two), np.ptp(two)) == pytest.approx((np.mean(one), np.ptp(one) / 2**0.5))


def test_the_interval_covers_the_true_gain_19_times_in_20():
    draws = np.random.default_rng(0).multinomial(200, [0.08, 0.03, 0.89], 2000)
    covered = [low <= 5 <= high for low, high in (metrics.gain_interval([pair(*draw)]) for draw in draws)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_users_text_stays_text_in_each_format(tmp_path):
    name = r"=a|b_c & <i> \input{x} 5%"
    write_report(
        tmp_path / "t", [Table(name, ["Set", "Gain"], [[name, "-1.0"]])], [{"set": name, "gain": -1.0}]
    )
    assert r"| =a\|b_c \& \<i\> \\input{x} 5% | -1.0 |" in (tmp_path / "t.md").read_text()
    latex = r"=a\textbar{}b\_c \& \textless{}i\textgreater{} \textbackslash{}input\{x\} 5\% & -1.0 \\"
    assert latex in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "t.csv").read_text().splitlines() == ["set,gain", f"'{name},-1.0"]
