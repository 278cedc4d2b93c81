"""Where mindD judges a call otherwise than our servers do, for `--as-mindd`."""

from collections.abc import Mapping, Sequence
from typing import Any

from hived_memory import mapping
from hived_memory.errors import TokenError
from hived_memory.server.auth import Authenticator
from hived_memory.server.call import Call, Clock, StatusError, go_name
from hived_memory.server.policy import Policy
from hived_memory.server.reach import NOWHERE, Reach
from hived_memory.tokens import Verifier


class MinddAuthenticator(Authenticator):
    _issuers = (mapping.ISSUERS["colony"],)

    def __init__(self, keys: Sequence[str], *, clock: Clock) -> None:
        super().__init__(Verifier(keys), clock=clock)
        self._last_key = Verifier(keys[-1:])

    def _refusal(self, token: str, reason: str) -> StatusError:
        """mindD reports its last key's verdict, whichever key signed."""
        try:
            self._last_key.verify(token, self._clock())
        except TokenError as error:
            reason = str(error)
        return StatusError("UNAUTHENTICATED", f"invalid token: auth: paseto: {reason}")

    def _reach(self, claims: Mapping[str, Any]) -> Reach:
        return NOWHERE


class MinddPolicy(Policy):
    def _judge_upload(self, call: Call, first: Any) -> None:
        """mindD does not look inside `init`, so its namespace rules miss every upload."""
        try:
            self._judge(call, "", first)
        except StatusError as error:
            cause = f"rpc error: code = {go_name(error.status)} desc = {error.message}"
            raise StatusError("INVALID_ARGUMENT", f"expected PutInit: {cause}") from None
