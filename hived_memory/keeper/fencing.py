"""A Run's fence, as an operator reads and raises it. The guard does the storing."""

from functools import reduce

from hived_memory import rpcs
from hived_memory._wire import kv as wire
from hived_memory.clients.kv import KVClient
from hived_memory.errors import ConflictError
from hived_memory.fence import RAISE, Fence
from hived_memory.mapping import Scope


async def read(kv: KVClient, run: Scope) -> Fence:
    # Blanks that lost the election can lie beside the record.
    items = await kv.scan(run.fence_record_prefix, values=True)
    return reduce(Fence.raised_to, [Fence.decode(item.value) for item in items], Fence())


async def raise_to(kv: KVClient, run: Scope, least: Fence) -> float | None:
    """The seconds until every guard goes by it; or None if the endpoint keeps no fences."""
    request = wire.PutRequest(
        namespace=kv.namespace, key=run.fence_prefix, value=least.encode(), if_version=RAISE
    )
    try:
        reply = await kv.connection.call(rpcs.KV_PUT, request)
    except ConflictError:
        return None
    return (reply.expires_at.ToMicroseconds() - reply.created_at.ToMicroseconds()) / 1e6
