"""Finding a Run's episodic sessions, which mindD cannot list.

Each is noted in kv before its first event: by the guard, or without one by the Drone. Release 0.1.0
noted none, so where it may have had a hand, the only way is to read the whole Colony's events.
"""

from contextlib import aclosing

from hived_memory.errors import DataLossError
from hived_memory.journal import head as heads
from hived_memory.keeper import fencing
from hived_memory.keeper.access import if_configured
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope

_CURSORS_AT_A_GLANCE = 1000


async def are_all_noted(operation: Operation, run: Scope) -> bool:
    """Whether the Run has had its sessions noted since its first attempt."""
    try:
        own = await heads.find(operation.site(run))
    except DataLossError:
        return False
    if own and own.head.unpacked:  # It began in format 1.
        return False
    if first := (await fencing.read(operation.kv, run)).first:
        return first == 1 and (own is not None or not await _is_older_than_fence(operation, run))
    if not own:
        return False
    # With steps and no attempt, it is a fork or a restore.
    return own.head.takeovers[0].attempt == 1 if own.head.takeovers else own.head.step > 0


async def of(operation: Operation, scope: Scope, is_all_noted: bool) -> list[str]:
    """Every session that may have events or tombstones."""
    found = await _noted(operation, scope)
    if is_all_noted:
        found |= await _transcripts(operation, scope)
    else:
        found |= await _read_through(operation, scope)
    return sorted(found)


async def logs(operation: Operation, scope: Scope) -> list[str]:
    """The scope's logs and mailboxes that hold anything."""
    if scope.is_private and await are_all_noted(operation, scope):
        found = await _noted(operation, scope)
    else:
        found = await _read_through(operation, scope)
    prefixes = scope.log_prefix, scope.mailbox_prefix
    named = sorted(session for session in found if session.startswith(prefixes))
    return [session for session in named if await operation.episodic.first(session)]


async def exist(operation: Operation, run: Scope) -> bool:
    """Of sessions that were never noted, it sees those among the Colony's earliest events."""
    if await _noted(operation, run):
        return True
    earliest = operation.episodic.pages("", before=_CURSORS_AT_A_GLANCE + 1, expect=64)
    async with aclosing(earliest) as pages:
        async for page in pages:
            if any(event.session_id.startswith(run.prefix) for event in page):
                return True
    return False


async def _is_older_than_fence(operation: Operation, run: Scope) -> bool:
    """Whether attempt 1 was at work before a guard began to note its sessions."""
    times = [item.created_at async for item in operation.kv.walk(run.prefix, values=False)]
    logs = [each for each in await _noted(operation, run) if each.startswith(run.log_prefix)]
    with if_configured():
        times += [e.timestamp for log in logs if (e := await operation.episodic.first(log))]
    records = await operation.kv.scan(run.fence_record_prefix, values=False)
    fenced_at = min(record.created_at.ToMicroseconds() for record in records)
    return any(time.ToMicroseconds() < fenced_at for time in times)


async def _noted(operation: Operation, run: Scope) -> set[str]:
    noted = {
        item.value.decode(errors="replace")
        for by_guard in (True, False)
        async for item in operation.kv.walk(run.session_note_prefix(by_guard=by_guard), values=True)
    }
    # A Run can write what it likes under its own prefix.
    return {each for each in noted if each.startswith(run.prefix) and "\0" not in each}


async def _transcripts(operation: Operation, run: Scope) -> set[str]:
    found = {run.transcript_session}
    async for named in operation.named_journals(run):
        keys = named.store.keys
        for generation in (keys.generation, *named.head.erasing):
            found.add(keys._replace(generation=generation).session)
    return found


async def _read_through(operation: Operation, scope: Scope) -> set[str]:
    found = set()
    async with aclosing(operation.episodic.range("", include_deleted=True)) as events:
        async for event in events:
            operation.progress("of the Colony's events read", event.cursor)
            if event.session_id.startswith(scope.prefix):
                found.add(event.session_id)
    return found
