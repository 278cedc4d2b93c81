"""Durable runs for Pydantic AI. See docs/pydantic-ai.md."""

from hived_memory.integrations.extras import needs_extra

with needs_extra("pydantic-ai"):
    from hived_memory.integrations.pydantic_ai.durability import HivedDurability
from hived_memory.integrations.recording import idempotency_key

__all__ = ["HivedDurability", "idempotency_key"]
