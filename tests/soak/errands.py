"""What a Drone does beside its own steps: calls with effects, and a conversation that it shares."""

import inspect
import secrets

from hived_memory import CallInDoubtError, Event
from tests.soak import ledger

CALLS, CONVERSATION = "calls", "conversation"


async def done(result):
    """Lets one body of code drive both RunMemory and AsyncRunMemory."""
    return await result if inspect.isawaitable(result) else result


class Caller:
    """Leaves each step open after its calls, so that whoever resumes next has to replay them."""

    def __init__(self, memory, record):
        self._journal, self._record = memory.journal(CALLS), record
        self._step = 0

    async def resume(self):
        self._step = (await done(self._journal.resume())).step
        await self._make_calls()

    async def next_step(self):
        await done(self._journal.commit(self._step + 1))
        self._step += 1
        await self._make_calls()

    async def _make_calls(self):
        journal, step = self._journal, self._step

        def act(key):
            """The effect is a line in a file, which no kill takes back."""
            receipt = secrets.token_hex(8)
            self._record(ledger.Ran, step, key, receipt, idempotency_keys[key])
            return receipt

        idempotency_keys = {key: journal.idempotency_key(key) for key in ("pay", "mail")}
        self._record(ledger.Returned, step, "pay", await done(journal.call("pay", act, "pay")))
        if step % 3 == 0:
            try:
                receipt = await done(journal.call_at_most_once("mail", act, "mail"))
            except CallInDoubtError:
                receipt = await done(journal.call("mail", str, ledger.SETTLED))
            self._record(ledger.Returned, step, "mail", receipt)


async def speak(memory, record, line):
    """Take the Session's journal from whichever Run has it, and add one line."""
    journal = memory.shared("session").journal(CONVERSATION)
    resumed = await done(journal.resume())
    await done(journal.commit(line, [Event("said", {"line": line, "after": resumed.state})]))
    record(ledger.Said, line, resumed.step + 1)
