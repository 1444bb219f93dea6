import random
import statistics as stdlib_statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.devices.gpu import RATES, short_name
from harness.judge import statistics
from harness.judge.contract import Work
from harness.judge.limit import computed_limit_ns

LAUNCHES = st.lists(st.lists(st.integers(1, 10**9), min_size=1, max_size=40), min_size=1, max_size=7)


@given(LAUNCHES)
def test_the_interval_holds_the_reported_time(launches):
    low, high = statistics.interval(launches)
    assert low <= statistics.median_of_launches(launches) <= high


def test_the_interval_is_the_textbook_one():
    assert statistics.median_interval(range(1, 21)) == [6, 15]
    assert statistics.median_interval(range(1, 101)) == [40, 61]
    assert statistics.median_interval([3, 1, 2]) == [1, 3]


def test_the_interval_covers_the_true_median_as_often_as_it_says():
    rng = random.Random(0)
    intervals = [statistics.median_interval([rng.lognormvariate(0, 1) for _ in range(25)]) for _ in range(2000)]
    assert 0.94 < stdlib_statistics.mean(low <= 1 <= high for low, high in intervals) < 0.98


def test_one_bad_launch_does_not_move_the_time():
    assert statistics.median_of_launches([[10, 11, 12], [900] * 50, [9, 10, 11]]) == 11


@given(st.floats(0, 1e4), st.floats(0, 1e4))
def test_the_number_of_samples_is_bounded(round_seconds, affordable):
    assert 3 <= statistics.sample_count(round_seconds, 2.5, affordable) <= min(101, max(3, affordable))


def test_a_gpus_limit_is_its_slowest_resource():
    links = np.zeros((8, 8), np.int64)
    links[0, 1:] = 6_400_000
    assert computed_limit_ns(Work(0, links), RATES["MI300"]) == pytest.approx(100_000)
    assert computed_limit_ns(Work(0, links), RATES["H100"]) == pytest.approx(7 * 6.4e6 / 450)
    assert computed_limit_ns(Work(4 * 5_300_000_000, links), RATES["MI300"]) == pytest.approx(1e6)
    assert computed_limit_ns(Work(0, links, flops=1307 * 10**9), RATES["MI300"]) == pytest.approx(1e6)


@pytest.mark.parametrize(
    ("product", "key"),
    [("AMD Instinct MI300X VF", "MI300"), ("NVIDIA H100 80GB HBM3", "H100"), ("NVIDIA H100 PCIe", "H100PCIe")],
)
def test_hardware_keys(product, key):
    assert short_name(product) == key
