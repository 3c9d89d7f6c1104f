"""Calling something from several threads. Both sides of a comparison are timed by this."""

import time
from concurrent.futures import ThreadPoolExecutor


def per_second(call, callers, seconds=3.0):
    """Each caller calls it again and again. An error in any of them fails the measurement."""

    def keep_calling(_):
        done = 0
        while time.perf_counter() < began + seconds:
            call()
            done += 1
        return done

    with ThreadPoolExecutor(callers) as pool:
        began = time.perf_counter()
        done = sum(pool.map(keep_calling, range(callers)))
    return done / (time.perf_counter() - began)
