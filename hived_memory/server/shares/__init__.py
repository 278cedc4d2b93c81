"""Fair shares: no Run's calls can use up the server's threads or memory, or mindD's time.

`passage.py` leads a call through three limits, whose sizes are in `limits.py`:

- a seat, which is one of the server's threads;
- its Run's pace, which makes it sleep while other Runs are at work (`pace.py`);
- a turn in a lane, which bounds how many calls of its kind are under way (`lanes.py`).

All three come before its request is read, so its size is not known yet, and is expected to be like
that of the Run's last calls of the same RPC. A call that is refused here has done nothing.
"""

from collections.abc import Callable
from typing import Any

from hived_memory.server.call import Call, Handler
from hived_memory.server.shares.limits import Limits
from hived_memory.server.shares.passage import Passage
from hived_memory.server.shares.streams import Download, Upload
from hived_memory.server.sweeper import Sweeper

_SWEEP_SECONDS = 0.25


def in_turn(limits: Limits, handler: Handler) -> Handler:
    """For authenticated calls. It takes a function that reads the request, and hands that on."""
    sweeper = Sweeper("shares", _SWEEP_SECONDS, _look_for_stalls)

    def admit(call: Call, read: Callable[[], Any]) -> Any:
        kind = Download if call.rpc.streams else Upload if call.rpc.uploads else Passage
        return kind(limits, sweeper, call).answer(read, handler)

    return admit


def _look_for_stalls(passages: list[Passage]) -> None:
    for passage in passages:
        passage.look_for_stall()
