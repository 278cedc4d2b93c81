"""One attempt at a Run: it works, writes down what it is told, and resumes after each error."""

import random
import threading
import time
import traceback
from itertools import count

import msgspec

from hived_memory import Event, errors
from tests.soak import errands, ledger, snooping
from tests.soak.errands import done
from tests.soak.ledger import digest, fingerprint
from tests.soak.plan import LEAST_STEPS

_WINDOW = 12
_IMPATIENT = {"timeout": 2, "retry_for": 0.1}  # So that outages leave commits in doubt.
_SNOOP_EVERY = 25
_snooping = threading.Lock()  # One Drone of a Cell at a time: some probes walk the whole Colony.


class Start(msgspec.Struct, tag=True):
    name: str
    bootstrap: dict
    steps: int
    pace: float
    timeout: float


class Heartbeat(msgspec.Struct, tag=True):
    name: str
    token: str
    sibling: str | None = None
    should_finish: bool = False


class Drone:
    def __init__(self, start, handle_type, runtime, writer):
        self.heartbeat = Heartbeat(start.name, start.bootstrap["memoryToken"])
        self._start, self._runtime, self._writer = start, runtime, writer
        self._random = random.Random(start.name)
        self._write_ids = (f"{start.name}/{number}" for number in count(1))
        self._renews = self._random.random() < 0.5
        self._memory = handle_type.from_bootstrap(
            start.bootstrap,
            renew=(lambda: self.heartbeat.token) if self._renews else None,
            **self._random.choice([{"timeout": start.timeout}, _IMPATIENT]),
        )
        self._caller = errands.Caller(self._memory, self._record)
        self._doing = "resume"
        self._state, self._step, self._last_write = None, 0, None

    async def run(self):
        try:
            while not await self._try_to_finish():
                await self._pause()
            ending = "finished", self._doing
        except (errors.StaleAttemptError, errors.PermissionDeniedError) as refusal:
            ending = "refused", self._doing, str(refusal)
        except Exception:
            ending = "crashed", self._doing, traceback.format_exc()
        await done(self._memory.close())
        self._record(ledger.Ended, *ending)

    async def _try_to_finish(self):
        try:
            await self._resume()
            self._doing = "errand"
            await self._caller.resume()
            if not self._step:
                await self._keep_secrets()
            while self._step < (LEAST_STEPS if self.heartbeat.should_finish else self._start.steps):
                if self._random.random() < 0.2:
                    await self._write(is_step=False)
                await self._write(is_step=True)
                await self._run_errands()
                if self._step % _SNOOP_EVERY == LEAST_STEPS:
                    await self._snoop()
                await self._pause()
            await self._snoop()
            self._doing = "flush"
            await done(self._memory.flush())
        except (errors.RetryableError, errors.TokenError) as error:
            self._record(ledger.Failed, type(error).__name__, str(error))
            return False
        return True

    async def _resume(self):
        self._doing, asked_at = "resume", time.monotonic()
        resumed = await done(self._memory.resume())
        self._state, self._step, since = resumed.state, resumed.step, resumed.events
        latest = since[-1].payload if since else resumed.state
        self._last_write = latest and latest["write"]
        events = [fingerprint(each.type, each.role, each.payload) for each in since]
        self._record(
            ledger.Resumed, asked_at, self._last_write, self._step, digest(self._state), events
        )

    async def _run_errands(self):
        self._doing = "errand"
        if self._random.random() < 0.25:
            await self._caller.next_step()
        if self._step == LEAST_STEPS - 1 or self._random.random() < 0.05:
            await errands.speak(self._memory, self._record, next(self._write_ids))

    async def _keep_secrets(self):
        memory, name = self._memory, snooping.SECRET
        await done(memory.kv.put(name, memory.run.uid.encode()))
        await done(memory.artifacts.put(name, memory.run.uid.encode()))
        await done(memory.knowledge.add(f"{name} {memory.run.uid}", id=name))

    async def _write(self, *, is_step):
        self._doing, write = "write", next(self._write_ids)
        may_be_empty = is_step and self._step  # So that every Run has a transcript to snoop on.
        how_many = self._random.randrange(0 if may_be_empty else 1, 4)
        events = [self._event(write, number) for number in range(how_many)]
        prints = [fingerprint(each.type, each.role, each.payload) for each in events]
        step = self._step + is_step
        if is_step:
            self._change_state(write)
        state = digest(self._state) if is_step else None
        self._record(ledger.Sent, write, self._last_write, step, state, prints)
        memory = self._memory
        ref = await done(
            memory.commit(self._state, events) if is_step else memory.transcript.append(*events)
        )
        self._record(ledger.Acknowledged, write, ref)
        self._step, self._last_write = step, write

    def _change_state(self, write):
        """An append, a sliding window and an edit, all in place."""
        state = self._state = self._state or {"messages": [], "notes": {}}
        state["write"] = write
        state["messages"].append({"by": write, "text": self._text()})
        del state["messages"][:-_WINDOW]
        state["notes"][self._random.choice("abcde")] = self._random.random()

    def _event(self, write, number):
        type, role = self._random.choice([("model_reply", "assistant"), ("tool_result", "tool")])
        payload = {"id": f"{write}#{number}", "write": write, "text": self._text()}
        return Event(type, payload, role=role)

    def _text(self):
        """Mostly short. The long ones bring about segments, snapshots and blobs."""
        (size,) = self._random.choices([100, 1000, 20_000, 80_000], [68, 26, 3, 3])
        return self._random.randbytes(size // 2).hex()

    async def _snoop(self):
        endpoint, beat = self._start.bootstrap["manifest"]["memory"]["endpoint"], self.heartbeat
        if beat.sibling and _snooping.acquire(blocking=False):
            seen = await self._runtime.offload(
                lambda: snooping.snoop(endpoint, beat.token, self._memory.run, beat.sibling)
            )
            _snooping.release()
            self._record(ledger.Snooped, seen)

    async def _pause(self):
        # One pause in four is none, so that commits also meet an outbox that is still full.
        await self._runtime.sleep(max(self._random.uniform(-0.9, 2.7), 0) * self._start.pace)
        if not self._renews:
            self._memory.refresh(self.heartbeat.token)

    def _record(self, kind, *fields):
        self._writer.record(kind, self._memory.run, *fields)
