import numpy as np
import pytest

from vidmod.detect.violence.settings import ScheduleSettings
from vidmod.training.cascade.schedule import EncoderRun, fit_schedule


def simulate_shots(noise_std, drift_std):
    """Encoder logits that follow a random walk, one second apart."""
    rng = np.random.default_rng(0)
    for _ in range(2000):
        logits = rng.normal(0, drift_std, 6).cumsum() + rng.normal(0, noise_std, 6)
        yield [EncoderRun(time, rng.normal(), logit) for time, logit in enumerate(logits)]


def test_interval_is_the_time_in_which_the_logit_may_reach_the_threshold():
    schedule = fit_schedule(simulate_shots(1, 1.5), ScheduleSettings())
    # A margin of 3 is exceeded once in eight times at a variance of 6.8.
    assert dict(schedule.intervals_by_margin)[-3] == pytest.approx((6.8 - 2) / 1.5**2, abs=0.2)


@pytest.mark.parametrize(("drift_std", "expected_seconds"), [(0, 5.5), (10, 0.3)])
def test_intervals_stay_in_the_range_of_the_given_schedule(drift_std, expected_seconds):
    schedule = fit_schedule(simulate_shots(0.1, drift_std), ScheduleSettings())
    *fitted, last = schedule.intervals_by_margin
    assert {seconds for _, seconds in fitted} == {expected_seconds}
    assert last == (0.7, 0.3)
