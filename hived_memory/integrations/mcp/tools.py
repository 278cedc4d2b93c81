"""The tools. Each takes the blocks of a scope first, and its docstring is what a model reads."""

import base64
import codecs
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, SkipValidation, WithJsonSchema

from hived_memory.drone import kv
from hived_memory.drone.log import read_or_wait
from hived_memory.drone.memory import AsyncRunMemory
from hived_memory.drone.scopes import AsyncSharedMemory
from hived_memory.errors import InvalidInputError, NotFoundError
from hived_memory.integrations.mcp.pages import Result, clipped, label, page, written
from hived_memory.types import Entry, Event

type Blocks = AsyncRunMemory | AsyncSharedMemory
type Function = Callable[..., Awaitable[Result]]

_JSON_TYPES = [
    *({"type": each} for each in ("string", "number", "boolean", "null")),
    {"type": "object", "additionalProperties": True},
    {"type": "array", "items": {}},  # Some model providers refuse an array without items.
]
# Declared as text, or the SDK would parse a string that happens to look like JSON.
Value = Annotated[str, SkipValidation, WithJsonSchema({"anyOf": _JSON_TYPES})]
Limit = Annotated[int, Field(ge=1, le=100, description="The most results to return.")]
Position = Annotated[int, Field(ge=0, le=2**63 - 1)]

_PREVIEW = 200
_METADATA = 1_000
_ARTIFACT_PIECE = 8_000


class Tool(NamedTuple):
    function: Function
    op: str
    """What the grant must allow."""
    is_shared_only: bool


TOOLS: list[Tool] = []


def _needs(op: str, *, is_shared_only: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TOOLS.append(Tool(function, op, is_shared_only))
        return function

    return register


@_needs("kv.get")
async def memory_get(blocks: Blocks, key: str, offset: Position = 0) -> Result:
    """Read the value under a key. A long one comes in parts: pass part_ends_at as offset."""
    if not (item := await blocks.kv.get(key)):
        return {"found": False}
    value = clipped("value", item.value, offset=offset)
    return {"found": True, **value, "version": item.version, **written(item.author)}


@_needs("kv.scan")
async def memory_list(
    blocks: Blocks, prefix: str = "", after: str = "", limit: Limit = 50
) -> Result:
    """List keys in order, each with the start of its value. To go on, pass the last as after."""
    keys = sorted(key for key in await kv.keys(blocks.kv, prefix) if key > after)
    found = await blocks.kv.get_many(keys[:limit])
    rows = (
        {"key": label(item.key), **clipped("value", item.value, _PREVIEW), **written(item.author)}
        for _, item in sorted(found.items())
    )
    items, has_more = page(rows, limit)
    return {"items": items, "has_more": has_more or len(keys) > limit}


@_needs("kv.put")
async def memory_put(
    blocks: Blocks,
    key: str,
    value: Value,
    if_version: Position | None = None,
    ttl_seconds: float | None = None,
) -> Result:
    """Store any JSON value under a key, replacing what was there.

    To lose nobody else's change, pass the version that you read as if_version, or 0 for a new key.
    """
    return {"version": await blocks.kv.put(key, value, ttl=ttl_seconds, if_version=if_version)}


@_needs("kv.delete")
async def memory_delete(blocks: Blocks, key: str) -> Result:
    """Delete a key and its value."""
    return {"deleted": await blocks.kv.delete(key)}


@_needs("semantic.search")
async def memory_search(
    blocks: Blocks, query: str, where: dict[str, Any] | None = None, limit: Limit = 5
) -> Result:
    """Search the texts that were remembered, best match first.

    where tests their metadata, as in {"topic": "billing", "year": {">=": 2020}}.
    """
    rows = (
        {"id": label(hit.id), "score": hit.score}
        | clipped("text", hit.text)
        | clipped("metadata", hit.metadata, _METADATA)
        | written(hit.author)
        for hit in await blocks.knowledge.search(query, top_k=limit, where=where)
    )
    hits, has_more = page(rows, limit)
    return {"hits": hits} | ({"has_more": True} if has_more else {})


@_needs("semantic.upsert")
async def memory_remember(
    blocks: Blocks, text: str, id: str | None = None, metadata: dict[str, Any] | None = None
) -> Result:
    """Store a fact or a note for memory_search to find. Giving an id again replaces its text."""
    return {"id": label(await blocks.knowledge.add(text, id=id, metadata=metadata))}


@_needs("semantic.delete")
async def memory_forget(blocks: Blocks, id: str) -> Result:
    """Erase a remembered text, by the id that memory_search or memory_remember gave."""
    return {"deleted": await blocks.knowledge.delete(id)}


@_needs("episodic.append")
async def memory_log_append(
    blocks: Blocks, log: str, payload: Value, type: str = "note", id: str | None = None
) -> Result:
    """Add any JSON value to the end of a named log. With an id, a second try adds nothing."""
    await blocks.log(log).append(Event(type, payload, id=id))
    return {"appended": True}


@_needs("episodic.range")
async def memory_log_read(
    blocks: Blocks, log: str, after: Position | None = None, limit: Limit = 20
) -> Result:
    """Read a log's latest entries, oldest first.

    To read on from an entry instead, pass its seq as after; 0 starts at the beginning.
    """
    if after is not None:
        found = await read_or_wait(blocks.log(log), after=after, enough=limit + 1)
        entries, has_more = page(map(_row, found), limit)
        return {"entries": entries, "has_more": has_more}
    latest = await blocks.log(log).read(last=limit + 1)
    entries, has_earlier = page(map(_row, reversed(latest)), limit)
    return {"entries": entries[::-1], "has_earlier": has_earlier}


@_needs("episodic.append", is_shared_only=True)
async def memory_mail_send(
    blocks: AsyncSharedMemory, to: str, payload: Value, id: str | None = None
) -> Result:
    """Send any JSON value to another Run of the scope. With an id, a second try sends nothing.

    to is that Run's uid, which results show as author.run.
    """
    await blocks.mailbox.send(to, payload, id=id)
    return {"sent": True}


@_needs("episodic.range")
async def memory_mail_read(
    blocks: Blocks,
    after: Position = 0,
    wait_seconds: Annotated[float, Field(ge=0, le=50)] = 0,
    limit: Limit = 20,
) -> Result:
    """Read mail to this Run: from operators in the scope run, and from other Runs in a shared one.

    Reading removes nothing, so pass the last seq that you saw as after.
    """
    mail = await blocks.mailbox.read(after=after, wait=wait_seconds)
    messages, has_more = page(map(_row, mail), limit)
    return {"messages": messages, "has_more": has_more}


@_needs("artifact.list")
async def memory_artifact_list(
    blocks: Blocks, prefix: str = "", after: str = "", limit: Limit = 50
) -> Result:
    """List stored files by name. To go on, pass the last name as after."""
    rows = (
        {"name": label(each.name), "size": each.size, "content_type": label(each.content_type)}
        | written(each.author, each.created_at)
        for each in await blocks.artifacts.list(prefix)
        if each.name > after
    )
    artifacts, has_more = page(rows, limit)
    return {"artifacts": artifacts, "has_more": has_more}


@_needs("artifact.get")
async def memory_artifact_read(blocks: Blocks, name: str, offset: Position = 0) -> Result:
    """Read a stored file, as text or else as base64. If it goes on, pass next_offset as offset."""
    if not (info := await blocks.artifacts.stat(name)):
        raise NotFoundError("there is no artifact of that name; memory_artifact_list shows them")
    data = b""
    if length := min(_ARTIFACT_PIECE, max(info.size - offset, 0)):
        data = await blocks.artifacts.get(name, offset=offset, length=length)
    content, size = _content_of(data, is_last=offset + len(data) >= info.size)
    end = offset + size
    return (
        content
        | {"size": info.size, "content_type": label(info.content_type)}
        | ({"next_offset": end} if end < info.size else {})
        | written(info.author, info.created_at)
    )


@_needs("artifact.put")
async def memory_artifact_write(
    blocks: Blocks,
    name: str,
    content: str,
    encoding: Literal["text", "base64"] = "text",
    content_type: str | None = None,
) -> Result:
    """Store a file, replacing any of that name. Use it for what is too long for a key."""
    is_text = encoding == "text"
    try:
        data = (
            content.encode()
            if is_text
            else base64.b64decode("".join(content.split()), validate=True)
        )
    except ValueError:
        raise InvalidInputError(f"content is not valid {encoding}") from None
    content_type = content_type or ("text/plain" if is_text else "application/octet-stream")
    return {"size": (await blocks.artifacts.put(name, data, content_type=content_type)).size}


def _row(entry: Entry) -> Result:
    about = {"seq": entry.seq, "type": entry.type}
    return about | clipped("payload", entry.payload) | written(entry.author, entry.time)


def _content_of(data: bytes, *, is_last: bool) -> tuple[Result, int]:
    """With how many of the bytes it holds: a piece of text ends on a whole character."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(data, final=is_last)
        if "text" in (whole := clipped("text", text)):
            return whole, len(text.encode())
    except UnicodeDecodeError:
        pass
    return {"base64": base64.b64encode(data).decode()}, len(data)
