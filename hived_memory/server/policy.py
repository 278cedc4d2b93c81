"""mindD's policy rules: allow, deny, rate_limit and cap, in file order."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from hived_memory import rpcs
from hived_memory.server import config
from hived_memory.server.call import Call, Clock, Handler, Status, StatusError
from hived_memory.server.checks import matches

_MAX_BUCKETS = 100_000


class Policy:
    def __init__(self, policy: config.Policy, *, clock: Clock) -> None:
        self._rules = [_Rule(rule, clock) for rule in policy.rules]
        self._denies_by_default = policy.default == "deny"

    def layer(self, handler: Handler) -> Handler:
        def enforce(call: Call, request: Any) -> Any:
            if call.rpc.uploads:
                return handler(call, self._judged_upload(call, request))
            is_admin = call.rpc is rpcs.ADMIN_LIST_NAMESPACES
            self._judge(call, "" if is_admin else request.namespace, request)
            return handler(call, request)

        return enforce if self._rules or self._denies_by_default else handler

    def _judged_upload(self, call: Call, messages: Iterator[Any]) -> Iterator[Any]:
        if (first := next(messages, None)) is None:
            return messages
        self._judge_upload(call, first)
        return chain([first], messages)

    def _judge_upload(self, call: Call, first: Any) -> None:
        self._judge(call, first.init.namespace, first)

    def _judge(self, call: Call, namespace: str, request: Any) -> None:
        for rule in self._rules:
            if rule.applies_to(call, namespace) and rule.accepts(call, namespace, request):
                return
        if self._denies_by_default:
            raise StatusError("PERMISSION_DENIED", "policy: default deny")


class _Rule:
    def __init__(self, rule: config.Rule, clock: Clock) -> None:
        self._rule = rule
        self._caps = [(field, bound) for field, bound in rule.max if bound]
        self._clock = clock
        self._lock = threading.Lock()
        self._buckets: OrderedDict[int, tuple[float, float]] = OrderedDict()

    def applies_to(self, call: Call, namespace: str) -> bool:
        match, rpc, capability = self._rule.match, call.rpc, call.capability
        return (
            (not match.tenant or capability.tenant in match.tenant)
            and (not match.agent or capability.agent in match.agent)
            and (not match.block or rpc.block in match.block)
            and (not match.op or rpc.op in match.op or rpc.op.partition(".")[2] in match.op)
            and (not match.namespace or matches(match.namespace, namespace))
        )

    def accepts(self, call: Call, namespace: str, request: Any) -> bool:
        """True to stop and serve the call, False to go on to the next rule; or a refusal."""
        name, effect = self._rule.name, self._rule.effect
        if effect == "deny":
            raise self._refusal("PERMISSION_DENIED", f"denied by {name}")
        if effect == "rate_limit" and not self._take_token(call, namespace):
            raise self._refusal("RESOURCE_EXHAUSTED", f"rate limited by {name}")
        if effect == "cap":
            for field, bound in self._caps:
                if (asked := getattr(request, field, 0)) > bound:
                    reason = f"{field} {asked} exceeds cap {bound} (rule {name})"
                    raise self._refusal("RESOURCE_EXHAUSTED", reason)
        return effect == "allow"

    def _refusal(self, status: Status, default_reason: str) -> StatusError:
        return StatusError(status, f"policy: {self._rule.reason or default_reason}")

    def _take_token(self, call: Call, namespace: str) -> bool:
        bucket, capability = self._rule.bucket, call.capability
        key = hash(  # The caller chooses the namespace, and so its length.
            (
                bucket.per_tenant and capability.tenant,
                bucket.per_agent and capability.agent,
                bucket.per_namespace and namespace,
                bucket.per_op and call.rpc.op,
            )
        )
        burst = max(bucket.burst, 1)
        with self._lock:
            now = self._clock()
            tokens, counted_at = self._buckets.pop(key, (burst, now))
            tokens = min(burst, tokens + max(now - counted_at, 0) * bucket.rate_per_second)
            self._buckets[key] = (tokens - 1 if tokens >= 1 else tokens, now)
            if len(self._buckets) > _MAX_BUCKETS:
                self._buckets.popitem(last=False)
        return tokens >= 1
