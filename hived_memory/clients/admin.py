"""mindD's Admin service."""

from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import admin
from hived_memory.clients.connection import Connection


class AdminClient(NamedTuple):
    connection: Connection

    async def list_namespaces(self) -> admin.ListNamespacesResponse:
        return await self.connection.call(rpcs.ADMIN_LIST_NAMESPACES, admin.ListNamespacesRequest())
