"""Reading states back: a snapshot or a whole checkpoint, and the splices after it."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from itertools import islice

from hived_memory.codec import delta
from hived_memory.errors import NotFoundError
from hived_memory.journal import records
from hived_memory.journal.head import Found
from hived_memory.journal.records import Checkpoint
from hived_memory.journal.store import Piece, Store

_USUAL_SEGMENT_BYTES = 32 * 1024


async def latest_state(found: Found) -> bytes:
    """The encoded state at the head's step, usually in one round trip. Empty before the first."""
    store, head = found.store, found.head
    if not head.step:
        return b""
    snapshot = store.snapshot_chunks(head.base, head.snapshot_size)
    segments = _segment_pieces(store, head.segments())
    values = await store.read(snapshot + segments)
    checkpoints = [each for key, _ in segments for each in _open_segment(store, key, values[key])]
    first = head.base + 1 if snapshot else head.base
    state = b"".join([values.pop(key) for key, _ in snapshot])
    needed = [each for each in (*checkpoints, *head.checkpoints) if each.step >= first]
    return await _replay(store, state, needed, head.digest)


async def state_at(found: Found, step: int) -> bytes:
    """The encoded state that was committed as `step`."""
    if step == found.head.step:
        return await latest_state(found)
    store = found.store
    listed = await store.kv.scan(store.keys.snapshot_prefix, values=False)
    snapshots = [numbers for item in listed if (numbers := store.keys.numbers_in(item.key))[2] == 0]
    base, size, _ = max((each for each in snapshots if each[0] <= step), default=(0, 0, 0))

    trail: list[Checkpoint] = []
    async with aclosing(checkpoints_back(found, step)) as older:
        async for checkpoint in older:
            trail.append(checkpoint)
            if checkpoint.is_whole or checkpoint.step <= base or trail[0].step != step:
                break
    if not trail or trail[0].step != step:
        raise NotFoundError(f"{store.site} has no checkpoint at step {step}")

    wanted, state = trail[0], b""
    if not trail[-1].is_whole:
        trail.pop()
        chunks = store.snapshot_chunks(base, size)
        values = await store.read(chunks)
        state = b"".join([values.pop(key) for key, _ in chunks])
    return await _replay(store, state, trail[::-1], wanted.digest)


async def final_states_back(found: Found, step: int) -> AsyncGenerator[bytes]:
    """The state at `step`, and then each that was the last before a whole one, newest first."""
    trail: list[Checkpoint] = []
    async with aclosing(checkpoints_back(found, step)) as older:
        async for checkpoint in older:
            trail.append(checkpoint)
            if checkpoint.is_whole:
                yield await _replay(found.store, b"", trail[::-1], trail[0].digest)
                trail = []


async def checkpoints_back(found: Found, step: int) -> AsyncGenerator[Checkpoint]:
    """Every checkpoint up to `step`, newest first."""
    store, head = found.store, found.head
    for checkpoint in reversed(head.checkpoints):
        if checkpoint.step <= step:
            yield checkpoint
    step = min(step, head.stored_step)
    if step <= 0:
        return
    listed = store.kv.walk(store.keys.segment_prefix, values=False)
    segments = [store.keys.numbers_in(item.key) async for item in listed]
    after = max((last for first, last in segments if first == 0), default=0)
    cover = iter(_cover(segments, after, step))
    at_once = 4
    while pieces := _segment_pieces(store, islice(cover, at_once)):
        values = await store.read(pieces)
        for key, _ in pieces:
            for checkpoint in reversed(_open_segment(store, key, values[key])):
                if after < checkpoint.step <= step:  # Segments overlap where two attempts shipped.
                    step = checkpoint.step - 1
                    yield checkpoint
        at_once = min(at_once * 4, 128)


async def forget(found: Found, step: int) -> None:
    """Erase the states up to `step`. They must be in segments, none in a blob, and the next whole.

    A segment from step 0 says so, and is written first. It can be run again.
    """
    store, keys = found.store, found.store.keys
    await store.kv.put(keys.segment(0, step), records.seal(()), store.stamps)
    for item in await store.kv.scan(keys.snapshot_prefix, values=False):
        if keys.numbers_in(item.key)[0] <= step:
            await store.kv.delete(item.key)
    for item in await store.kv.scan(keys.segment_prefix, values=False):
        first, last = keys.numbers_in(item.key)
        if first and last <= step:
            await store.kv.delete(item.key)


async def forgotten(found: Found) -> int:
    """The last step that `forget` was asked to erase; or 0."""
    store, keys = found.store, found.store.keys
    marks = await store.kv.scan(keys.segment(0, 0)[:-1], values=False)
    return max((keys.numbers_in(item.key)[1] for item in marks), default=0)


def _cover(segments: list[tuple[int, ...]], after: int, step: int) -> list[tuple[int, int]]:
    """Segments that hold every step from `after` up to `step` between them, newest first."""
    chosen = []
    for first, last in sorted(segments, reverse=True):
        if after < step and 0 < first <= step <= last:
            chosen.append((first, last))
            step = first - 1
    if step > after:
        raise records.damaged(f"the journal's history at step {step}")
    return chosen


def _open_segment(store: Store, key: str, value: bytes) -> tuple[Checkpoint, ...]:
    checkpoints = records.SEGMENT.unseal(value)
    first, last = store.keys.numbers_in(key)
    if not checkpoints or checkpoints[0].step < first or checkpoints[-1].step != last:
        raise records.damaged(f"the journal's history at step {last}")
    return checkpoints


def _segment_pieces(store: Store, segments: Iterable[tuple[int, int]]) -> list[Piece]:
    return [(store.keys.segment(first, last), _USUAL_SEGMENT_BYTES) for first, last in segments]


async def _replay(
    store: Store, snapshot: bytes, checkpoints: Sequence[Checkpoint], digest: int
) -> bytes:
    """From the snapshot or, without one, from the first checkpoint, which is then whole."""
    contents = await store.resolve([checkpoint.data for checkpoint in checkpoints])
    state = snapshot or (contents.pop(0) if contents else b"")
    if contents:
        replay = delta.Replay(state)
        try:
            for data in contents:
                replay.apply(records.SPLICES.unpack(data))
        except ValueError:
            raise records.damaged("a checkpoint of the journal") from None
        state = replay.result()
    if records.digest(state) != digest:
        raise records.damaged("the journal's state")
    return state
