"""A plain mindD client: grpcio and the messages, with none of the product's client code."""

import time

import grpc

from hived_memory import rpcs

NAMESPACE = "hived"


def mindd_token(key, colony):
    """A token for a whole tenant, as mindD's own tools would mint it."""
    claims = {"tenant": colony, "namespaces": [f"{rpc.block}/{NAMESPACE}" for rpc in rpcs.ALL]}
    return key.mint(claims | {"ops": ["*"]}, issuer="mindd", now=time.time(), ttl=600)


class Wire:
    def __init__(self, endpoint, token, timeout=5):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(endpoint, options)
        self._headers = [(rpcs.TOKEN_HEADER, token)]
        self._timeout = timeout

    def call(self, rpc, **fields):
        """The reply, or the list of a stream's replies."""
        shape = self._channel.unary_stream if rpc.streams else self._channel.unary_unary
        method = shape(rpc.path, rpc.request.SerializeToString, rpc.reply.FromString)
        reply = method(rpc.request(namespace=NAMESPACE, **fields), self._timeout, self._headers)
        return list(reply) if rpc.streams else reply

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()


def status_of(endpoint, token, rpc, **fields):
    with Wire(endpoint, token) as wire:
        try:
            wire.call(rpc, **fields)
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK
