"""Fair shares: no Run's calls can use up the server's threads or memory, or mindD's time.

A call passes three limits, and `passage.py` leads it through them:

- a seat, which is one of the server's threads (`seats.py`);
- its Run's pace, which makes it sleep while other Runs are at work (`pace.py`);
- a turn in a lane, which bounds how many calls of its kind are under way (`turns.py`).

All three come before its request is read, so its size is not known yet, and is expected to be like
that of the Run's last calls of the same RPC. A call that is refused here has done nothing.
"""

import threading
from collections.abc import Callable
from typing import Any

from hived_memory.server import config
from hived_memory.server.call import Call, Handler, StatusError
from hived_memory.server.shares.passage import Commons, Passage
from hived_memory.server.shares.streams import Download, Upload

_SWEEP_SECONDS = 0.25


class Shares:
    def __init__(
        self,
        settings: config.Shares,
        board: memoryview,
        on_refusal: Callable[[Call, StatusError], None],
    ) -> None:
        self._commons = Commons(settings, board, on_refusal)
        self.seats = self._commons.seats
        self._stopping = threading.Event()
        threading.Thread(target=self._sweep_until_stopped, name="shares", daemon=True).start()

    def answer(self, call: Call, read: Callable[[], Any], chain: Handler) -> Any:
        """The reply to an authenticated call, whose request `read` gives when its turn has come."""
        kind = Download if call.rpc.streams else Upload if call.rpc.uploads else Passage
        return kind(self._commons, call).answer(read, chain)

    def close(self) -> None:
        self._stopping.set()

    def _sweep_until_stopped(self) -> None:
        while not self._stopping.wait(_SWEEP_SECONDS):
            for passage in self._commons.passages.copy():
                passage.check()
