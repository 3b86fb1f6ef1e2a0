"""The budget of cores."""

import threading
import time
from concurrent.futures import CancelledError

import pytest

from openmm_bridge import Workplace
from openmm_bridge.cores import beside, both, limited_to


class Meter:
    """Counts the threads that are at work."""

    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), 0, 0

    def work(self, value=None):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
        time.sleep(0.003)
        with self.lock:
            self.now -= 1
        return value


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
def test_stages_side_by_side_share_one_budget(threads):
    meter, workplace = Meter(), Workplace(threads=threads)

    def stage():
        found = []
        for value in workplace.map(meter.work, [(n,) for n in range(40)]):
            found.append(both(lambda value=value: meter.work(value), meter.work)[0])
        return found

    with limited_to(threads), beside(threads, stage) as other:
        assert stage() == other() == list(range(40))
    assert min(threads, 2) <= meter.most <= threads


def test_a_stage_stops_when_the_one_beside_it_fails():
    workplace, begun, ending = Workplace(threads=2), threading.Event(), []

    def endless():
        try:
            while True:
                list(workplace.map(begun.set, [()]))
        except CancelledError:
            ending.append("cancelled")

    def interrupted():
        with beside(2, endless):
            begun.wait(60)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert ending == ["cancelled"]


def test_a_failure_beside_is_raised_where_it_is_waited_for():
    with beside(2, lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()
