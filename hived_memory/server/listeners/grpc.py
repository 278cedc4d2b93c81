"""The gRPC listener, with health and reflection."""

import codecs
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection, reflection_pb2  # type: ignore[import-untyped]

from hived_memory import rpcs
from hived_memory._wire import POOL
from hived_memory.clients.grpc_transport import prepare_process, window
from hived_memory.errors import ConfigError
from hived_memory.server import config
from hived_memory.server.call import Call, StatusError
from hived_memory.server.listeners.common import Service, check_size, dialable
from hived_memory.server.listeners.pool import Pool, out_of_threads
from hived_memory.server.shares.limits import CALLS_PER_RUN, THREADS

_SERVICES = sorted({rpc.service for rpc in rpcs.ALL})
_REFLECTION = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]
_NO_DEADLINE = 1e9  # grpcio reports none as one that is centuries away.
_MAX_STATUS_LENGTH = 2000  # A client drops a call whose trailers pass 8 KiB.
_OPTIONS = [
    *window(256 * 1024),  # What gRPC buffers for each call that is waiting for its turn.
    # Below a Run's share, so that a burst on one connection queues in the client.
    ("grpc.max_concurrent_streams", CALLS_PER_RUN - 48),
    # Above mindD's limit, so that a request a little too large is refused in mindD's words.
    ("grpc.max_receive_message_length", 2 * rpcs.MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", 256 * 1024),
    ("grpc.server.max_pending_requests", THREADS),
    ("grpc.server.max_pending_requests_hard_limit", 2 * THREADS),
    # grpc-go's keepalive enforcement, which mindD leaves as it is.
    ("grpc.http2.min_ping_interval_without_data_ms", 5 * 60 * 1000),
    ("grpc.http2.max_ping_strikes", 2),
    ("grpc.keepalive_permit_without_calls", 0),
]

POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)
POOL.AddSerializedFile(reflection_pb2.DESCRIPTOR.serialized_pb)


class _Routes(dict[str, Any], grpc.GenericRpcHandler):
    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self.get(handler_call_details.method)


class GrpcListener:
    def __init__(
        self, service: Service, settings: config.Grpc, *, address: str, shared: bool
    ) -> None:
        self._service = service
        self._has_started = False
        self._stopped: threading.Event | None = None
        credentials = _credentials(settings.tls)
        if settings.uds:
            _check_socket_path(settings.uds)
        prepare_process()
        self._pool = Pool(THREADS)
        self._server = grpc.server(self._pool, options=[*_OPTIONS, ("grpc.so_reuseport", shared)])
        # Its other mode sends under a lock that grpcio's one serving thread takes too: a deadlock.
        self._health = health.HealthServicer(experimental_non_blocking=False)
        self.set_serving(True)
        self._server.add_generic_rpc_handlers([self._routes()])
        try:
            self.port = self._listen(address, credentials) if address else 0
            self.unix_endpoint = self._listen_on_socket(settings.uds) if settings.uds else None
        except BaseException:
            self.close()
            raise
        self.endpoint = dialable(address, self.port) if address else str(self.unix_endpoint)

    def start(self) -> None:
        self._server.start()
        self._has_started = True

    def stop(self, grace: float) -> None:
        """Refuses new calls at once, and cuts the open ones after `grace` seconds."""
        self._stopped = self._server.stop(grace)

    def close(self) -> None:
        """Waits for the handlers, which end with their calls."""
        if not self._has_started:
            self.start()  # grpcio frees a port only when a started server stops.
        (self._stopped or self._server.stop(0)).wait()
        self._pool.shutdown()

    def set_serving(self, is_serving: bool) -> None:
        states = health_pb2.HealthCheckResponse
        for name in ("", *_SERVICES):
            self._health.set(name, states.SERVING if is_serving else states.NOT_SERVING)

    def _listen(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        target = f"[::]{address}" if address.startswith(":") else address
        try:
            if credentials:
                return self._server.add_secure_port(target, credentials)
            return self._server.add_insecure_port(target)
        except RuntimeError:
            raise ConfigError(f"cannot listen on {address} (server.grpc.tcp)") from None

    def _listen_on_socket(self, path: Path) -> str:
        try:
            self._server.add_insecure_port(f"unix:{quote(str(path.absolute()))}")
        except RuntimeError:
            raise ConfigError(
                f"cannot listen on {path} (server.grpc.uds): its folder must be writable, "
                "and the whole path under about 100 bytes"
            ) from None
        path.chmod(0o660)
        return f"unix:{path.absolute()}"

    def _routes(self) -> _Routes:
        # Every method is served as if its requests streamed, which is the same on the wire. The
        # handler then runs before the request is read, and can count a call that never sends one.
        routes = _Routes()
        for rpc in rpcs.ALL:
            routes[rpc.path] = (
                grpc.stream_stream_rpc_method_handler(partial(self._stream, rpc))
                if rpc.streams
                else grpc.stream_unary_rpc_method_handler(partial(self._answer, rpc))
            )
        servicer = reflection.ReflectionServicer(
            [*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME], POOL
        )
        for name in _REFLECTION:  # The two versions differ in name only.
            routes[f"/{name}/ServerReflectionInfo"] = grpc.stream_stream_rpc_method_handler(
                partial(self._without_token, servicer.ServerReflectionInfo),
                reflection_pb2.ServerReflectionRequest.FromString,
                reflection_pb2.ServerReflectionResponse.SerializeToString,
            )
        health_codec = (
            health_pb2.HealthCheckRequest.FromString,
            health_pb2.HealthCheckResponse.SerializeToString,
        )
        routes[f"/{health.SERVICE_NAME}/Check"] = grpc.unary_unary_rpc_method_handler(
            self._health.Check, *health_codec
        )
        routes[f"/{health.SERVICE_NAME}/Watch"] = grpc.unary_stream_rpc_method_handler(
            partial(self._without_token, self._watch_health), *health_codec
        )
        return routes

    def _answer(self, rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes], context: Any) -> Any:
        try:
            return self._reply(rpc, frames, context).SerializeToString()
        except StatusError as error:
            _abort(context, error)

    def _stream(
        self, rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes], context: Any
    ) -> Iterator[bytes]:
        try:
            for reply in self._reply(rpc, frames, context):
                yield reply.SerializeToString()
        except StatusError as error:
            _abort(context, error)

    def _reply(self, rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes], context: Any) -> Any:
        if self._pool.is_overflow:
            raise out_of_threads()
        # Reversed, so that the first value of a repeated key counts.
        headers = dict(context.invocation_metadata()[::-1])
        call = Call(rpc, headers, partial(_time_remaining, context), partial(_on_end, context))
        read = partial(_upload if rpc.uploads else _only_request, rpc, frames)
        return self._service.answer(call, read)

    def _watch_health(self, request: Any, context: Any) -> Iterator[Any]:
        statuses = self._health.Watch(request, context)
        if context.is_active():  # Or it ended too soon for its callback, and would wait for ever.
            yield from statuses

    def _without_token(
        self, method: Callable[[Any, Any], Iterator[Any]], requests: Any, context: Any
    ) -> Iterator[Any]:
        try:
            if self._pool.is_overflow:
                raise out_of_threads()
            with self._service.without_token():
                yield from method(requests, context)
        except StatusError as error:
            _abort(context, error)


def _time_remaining(context: Any) -> float | None:
    seconds: float = context.time_remaining()
    return seconds if seconds < _NO_DEADLINE else None


def _on_end(context: Any, callback: Callable[[], None]) -> None:
    if not context.add_callback(callback):
        callback()


def _abort(context: grpc.ServicerContext, error: StatusError) -> NoReturn:
    message = error.message.encode()[:_MAX_STATUS_LENGTH].decode(errors="ignore")
    context.abort(error.code, message)


def _read(rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes]) -> Any:
    try:
        if (frame := next(frames, None)) is None:
            return None
        check_size(len(frame))
        return rpc.request.FromString(frame)
    except grpc.RpcError:
        raise StatusError("CANCELLED", "context canceled") from None
    except DecodeError:
        raise StatusError("INTERNAL", "grpc: error unmarshalling request") from None


def _only_request(rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes]) -> Any:
    if (request := _read(rpc, frames)) is None:
        raise StatusError("INTERNAL", "grpc: the call sent no request")
    return request


def _upload(rpc: rpcs.Rpc[Any, Any], frames: Iterator[bytes]) -> Iterator[Any]:
    while (message := _read(rpc, frames)) is not None:
        yield message
    # grpcio reports a broken stream as a closed one first, and as cancelled in its next event.
    # Reading past the end waits for that event, so that half an upload is never committed.
    _read(rpc, frames)
    _read(rpc, frames)


def _check_socket_path(path: Path) -> None:
    """grpcio replaces a socket that it finds, even one that a live server listens on."""
    problem = None
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                problem = "it is already in use; stop what listens there, or choose another path"
    elif path.exists():
        problem = "a file that is no socket is in the way; move it, or choose another path"
    elif not path.parent.is_dir():
        problem = "its folder does not exist"
    if problem:
        raise ConfigError(f"cannot listen on {path} (server.grpc.uds): {problem}")


def _credentials(tls: config.ServerTls) -> grpc.ServerCredentials | None:
    if not tls_context(tls):  # Which also says what is wrong with the files; grpcio would not.
        return None
    assert tls.key_file and tls.cert_file
    return grpc.ssl_server_credentials(
        [(_pem(tls.key_file), _pem(tls.cert_file))],
        _pem(tls.client_ca_file) if tls.client_ca_file else None,
        tls.require_client_cert,
    )


def _pem(path: Path) -> bytes:
    """Without a byte order mark, which OpenSSL skips and grpcio does not."""
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)


def tls_context(tls: config.ServerTls) -> ssl.SSLContext | None:
    if not tls.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    keys = "cert_file and key_file"
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        if tls.client_ca_file:
            keys = "client_ca_file"
            context.load_verify_locations(tls.client_ca_file)
            context.verify_mode = (
                ssl.CERT_REQUIRED if tls.require_client_cert else ssl.CERT_OPTIONAL
            )
    except OSError as error:
        is_content = isinstance(error, ssl.SSLError)
        problem = "not PEM, encrypted, or not a pair" if is_content else error.strerror
        raise ConfigError(f"server.grpc.tls: cannot use {keys}: {problem}") from None
    return context
