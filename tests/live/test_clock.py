import pytest

from vidmod.media.stream.clock import StreamClock

FRAME_SECONDS = 0.04


def map_one_second(clock, first_timestamp, first_arrival, count=25):
    """Return the mapped times of one second of video frames and their audio."""
    frames = [
        (first_timestamp + i * FRAME_SECONDS, FRAME_SECONDS, first_arrival + i * FRAME_SECONDS)
        for i in range(count)
    ]
    return [(clock.map_video_time(*frame), clock.map_audio_time(*frame)) for frame in frames]


@pytest.mark.parametrize(
    ("timestamp", "arrival", "expected"),
    [(101, 1, 1), (104, 1, 1), (3, 1, 1), (9e4, 1, 1), (121, 21, 21), (0, 21, 21), (101.5, 1, 1.5)],
    ids=["steady", "stepped", "wrapped", "leapt", "outage", "restarted", "lost packets"],
)
def test_timeline_follows_the_wall_clock(timestamp, arrival, expected):
    clock = StreamClock()
    assert map_one_second(clock, 100, 0)[0] == (0, 0)
    after = map_one_second(clock, timestamp, arrival)
    assert after[0][0] == pytest.approx(expected, abs=0.05)
    assert all(video == pytest.approx(audio) for video, audio in after)


def test_gap_is_kept_if_the_decoder_delays_it_past_its_wait():
    clock = StreamClock()
    times = [index * FRAME_SECONDS + (3 if index > 25 else 0) for index in range(50)]
    frames = zip(times, times[4:], strict=False)
    mapped = [clock.map_video_time(time, FRAME_SECONDS, arrival) for time, arrival in frames]
    assert mapped == pytest.approx(times[:-4])


def test_a_late_frame_is_dropped():
    clock = StreamClock()
    map_one_second(clock, 100, 0)
    assert clock.map_video_time(100.9, FRAME_SECONDS, 1) is None
    assert clock.map_video_time(101, FRAME_SECONDS, 1) == pytest.approx(1)
