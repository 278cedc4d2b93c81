"""Finding a Run's head, taking it over, and swapping in the next one."""

import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from hived_memory import errors, mapping
from hived_memory._wire import kv as wire
from hived_memory.clients.kv import KVClient
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.journal import records
from hived_memory.journal.records import Head
from hived_memory.journal.store import Store
from hived_memory.mapping import JournalKeys, Scope
from hived_memory.types import Author

_REF = re.compile(r"([0-9a-f]{16})\.([0-9]{1,19})")
_TAKEOVER_SECONDS = 30


class Found(NamedTuple):
    """A head, as it was stored at one version."""

    store: Store
    version: int
    head: Head

    def ref(self, step: int) -> str:
        return f"{self.store.keys.head_id}.{step}"

    def step_of(self, ref: str) -> int | None:
        """The step that a reference names, if it is to this journal."""
        match = _REF.fullmatch(ref.strip())
        return int(match[2]) if match and match[1] == self.store.keys.head_id else None

    def require(self, ref: str) -> None:
        """Refuse to pass for a journal that is known to have reached `ref`."""
        if not ref:
            return
        # A reference in somebody else's format can only say that there was a checkpoint.
        step = self.step_of(ref) if _REF.fullmatch(ref.strip()) else 1
        if step is None or step > self.head.step:
            raise errors.DataLossError(
                f"the Run reached checkpoint {ref[:80]!r}, but memory holds "
                f"{f'only {self.ref(self.head.step)!r}' if self.head.step else 'none'}. Check the "
                "endpoint and namespace, and that mindD's driver keeps its data across restarts"
            )


def now() -> int:
    return time.time_ns() // 1000


async def find(kv: KVClient, scope: Scope) -> Found | None:
    """The Run's head, if it has one yet. Never writes."""
    return _choose(kv, scope, await kv.scan(scope.head_prefix, values=True))


async def reread(found: Found) -> Found | None:
    """The same head as it is now: quicker than finding it."""
    kv, keys, _ = found.store
    record = await kv.get(keys.head) if found.version > 1 else None
    if record and record.found:
        return _read(kv, keys, record)
    return await find(kv, keys.scope)


async def swap(found: Found, head: Head) -> Found:
    """Replace our own head, or raise. It may have landed even so."""
    outcome = await _swap(found, head)
    if not isinstance(outcome, Mismatch):
        return outcome
    if not outcome.found.found:
        raise errors.StaleAttemptError(
            "the Run's head is gone, so this attempt can commit no more; "
            "check that mindD's driver keeps its data across restarts"
        )
    raise refusal(records.HEAD.unseal(outcome.found.value), head.attempt)


async def take_over(kv: KVClient, scope: Scope, claim: Callable[[Found], Head]) -> Found:
    """Swap in what `claim` makes of the current head, under a fresh writer id."""
    give_up_at = time.monotonic() + _TAKEOVER_SECONDS
    found = await _find_or_create(kv, scope)
    # No pause between tries: an old Cell that is still committing is the one to outrun.
    while time.monotonic() < give_up_at:
        head = replace(claim(found), writer=secrets.token_hex(8), time=now())
        outcome = await _swap(found._replace(store=_store(kv, found.store.keys, head)), head)
        if not isinstance(outcome, Mismatch):
            return outcome
        if outcome.found.found:
            found = _read(kv, found.store.keys, outcome.found)
        else:
            found = await _find_or_create(kv, scope)
    raise errors.UnavailableError("another attempt keeps committing; stop its Cell and try again")


def refusal(head: Head, attempt: int) -> errors.StaleAttemptError:
    if head.closed:
        return errors.RunClosedError(f"Run {head.run!r} was closed; this Cell should exit")
    return errors.StaleAttemptError(
        f"attempt {attempt} of Run {head.run!r} was replaced by "
        f"{'a later resume()' if head.attempt == attempt else f'attempt {head.attempt}'}; "
        "this Cell should exit"
    )


async def _swap(found: Found, head: Head) -> Found | Mismatch:
    store = found.store
    sealed = records.seal(head)
    outcome = await Swap(
        store.kv, store.keys.head, sealed, store.stamps, if_version=found.version
    ).run()
    return outcome if isinstance(outcome, Mismatch) else Found(store, outcome, head)


async def _find_or_create(kv: KVClient, scope: Scope) -> Found:
    """Two create-only writes to one key can both succeed on Postgres, so each racer uses its own.

    A blank becomes the head only through a writer that saw it alone, and only while it is still
    at version 1. Of two blanks that both exist, the later one was never alone.
    """

    async def attempt() -> Found:
        for _ in range(20):
            items = await kv.scan(scope.head_prefix, values=True)
            if found := _choose(kv, scope, items):
                return found
            if not items:
                key = JournalKeys(scope, secrets.token_hex(8)).head
                await kv.create_once(key, records.seal(Head()), {mapping.SCOPE_STAMP: scope.mark})
            for item in items[1:]:
                with suppress(errors.ConflictError):  # It is gone already, or has become the head.
                    await kv.delete(item.key, if_version=1)
        raise errors.DataLossError("mindD does not keep the Run's head; check its kv driver")

    return await kv.connection.retrying(attempt)


def _choose(kv: KVClient, scope: Scope, items: list[wire.KVItem]) -> Found | None:
    heads = [item for item in items if item.version > 1] if len(items) > 1 else items
    if len(heads) > 1:
        raise errors.DataLossError("the Run has two heads; was a backup restored over live data?")
    if not heads:
        return None
    return _read(kv, JournalKeys(scope, heads[0].key.removeprefix(scope.head_prefix)), heads[0])


def _read(kv: KVClient, keys: JournalKeys, record: wire.KVItem | wire.GetResponse) -> Found:
    head = records.HEAD.unseal(record.value)
    return Found(_store(kv, keys, head), record.version, head)


def _store(kv: KVClient, keys: JournalKeys, head: Head) -> Store:
    return Store(kv, keys, mapping.stamps(Author(head.agent, head.run), keys.scope))
