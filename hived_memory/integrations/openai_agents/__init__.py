"""Sessions and durable runs for the OpenAI Agents SDK. See docs/openai-agents.md."""

from hived_memory.integrations.extras import needs_extra

with needs_extra("openai-agents"):
    from hived_memory.integrations.openai_agents.agent import durable
    from hived_memory.integrations.openai_agents.session import HivedSession
from hived_memory.integrations.recording import idempotency_key

__all__ = ["HivedSession", "durable", "idempotency_key"]
