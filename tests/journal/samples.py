"""Putting a golden sample's records back into a server, as a plain mindD client."""

from base64 import b64decode

from hived_memory.clients.artifact import ArtifactClient
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient


async def restore(connection, stored):
    for item in stored["kv"]:
        for _ in range(item["version"]):
            value = b64decode(item["value"])
            await KVClient(connection, "hived").put(item["key"], value, item["metadata"])
    for event in stored["events"]:
        appended = await EpisodicClient(connection, "hived").append(
            *(event["session_id"], event["type"], b64decode(event["payload"]), event["metadata"]),
            dedup_key=event["dedup_key"],
            role=event["role"],
        )
        assert appended.cursor == event["cursor"]
    for artifact in stored["artifacts"]:

        async def chunks(data=artifact["data"]):
            yield b64decode(data)

        client = ArtifactClient(connection, "hived")
        await client.put(artifact["id"], chunks, artifact["metadata"], size=0)
