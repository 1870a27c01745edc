import _thread
import os
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from hostbench.errors import CouldNotTell
from hostbench_app.api.side_process import BUSY_ITEMS, SideProcess


def test_work_moves_out_when_there_is_much_and_survives_a_kill():
    side = SideProcess()
    assert side.call(os.getpid) == os.getpid()
    try:
        first = side.call(os.getpid, BUSY_ITEMS)
        assert first != os.getpid()
        with pytest.raises(ValueError, match="invalid literal"):
            side.call(partial(int, "x"))
        os.kill(first, signal.SIGTERM)
        assert side.call(os.getpid) == first
        os.kill(first, signal.SIGKILL)
        with pytest.raises(CouldNotTell, match="Try again"):
            side.call(os.getpid)
        assert side.call(os.getpid, BUSY_ITEMS) not in (first, os.getpid())
    finally:
        side.close()


def test_the_threads_of_its_first_work_give_way_to_the_server_too():
    side = SideProcess()
    try:
        side.call(partial(_thread.start_new_thread, time.sleep, (60,)), BUSY_ITEMS)
        threads = [int(each.name) for each in Path(f"/proc/{side.call(os.getpid)}/task").iterdir()]
        assert len(threads) > 1
        assert {os.getpriority(os.PRIO_PROCESS, each) for each in threads} == {
            min(os.nice(0) + 5, 19)
        }
    finally:
        side.close()


def test_it_ends_with_its_server():
    side = SideProcess()
    side.call(os.getpid, BUSY_ITEMS)
    side._process.communicate(timeout=30)
    assert side._process.returncode == 0
