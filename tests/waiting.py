import time

TIMEOUT_SECONDS = 120  # seconds, for a machine that is busy with other work


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result
