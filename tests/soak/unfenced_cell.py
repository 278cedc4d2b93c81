"""A Cell whose compare-and-swap compares nothing, to show that the checks notice."""

from hived_memory.clients.kv import KVClient
from tests.soak import cell


async def overwrite(self, key, value, metadata, *, if_version, ttl=None):
    return await self.put(key, value, metadata, ttl=ttl)


if __name__ == "__main__":
    KVClient.swap = overwrite
    cell.main()
