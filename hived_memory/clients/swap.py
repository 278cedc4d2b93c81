"""Compare and swap on one kv key, through lost replies."""

from typing import NamedTuple

from hived_memory import rpcs
from hived_memory._wire import kv
from hived_memory.clients.kv import KVClient
from hived_memory.clients.status import NotSentError
from hived_memory.errors import ConflictError, HivedMemoryError, UnavailableError, UsageError


class Mismatch(NamedTuple):
    """The key had moved on from the version that a swap expected."""

    found: kv.GetResponse
    may_have_landed: bool
    """A reply was lost and the key has been written again since, so nobody can tell."""


class Swap:
    """One conditional write. It can be run again after an error or an interrupt.

    After an error or a mismatch, the key itself says what happened. That takes a value and
    metadata which, between them, no other writer would store.
    """

    def __init__(self, client: KVClient, request: kv.PutRequest) -> None:
        self._connection = client.connection
        self._request = request
        self.may_have_landed = False
        """False as long as every send was refused or never left."""

    async def run(self) -> int | Mismatch:
        """The new version, or what is there instead."""
        return await self._connection.retrying(self._attempt)

    async def _attempt(self) -> int | Mismatch:
        was_in_doubt = self.may_have_landed
        if was_in_doubt and (outcome := await self._look()):
            return outcome
        self.may_have_landed = True
        try:
            return (await self._connection.call_once(rpcs.KV_PUT, self._request)).version
        except HivedMemoryError as error:
            is_unanswered = isinstance(error, UnavailableError | UsageError)
            if isinstance(error, NotSentError) or not is_unanswered:
                self.may_have_landed = was_in_doubt
            if not isinstance(error, ConflictError):
                raise
        if outcome := await self._look():
            return outcome
        raise UnavailableError("the server refused the version that it holds")

    async def _look(self) -> int | Mismatch | None:
        put = self._request
        get = kv.GetRequest(namespace=put.namespace, key=put.key)
        found = await self._connection.call_once(rpcs.KV_GET, get)
        if found.version == put.if_version:
            return None
        if found.value == put.value and found.metadata == put.metadata:
            return found.version
        return Mismatch(found, self.may_have_landed and found.version != put.if_version + 1)
