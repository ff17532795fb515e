"""gRPC settings that both ends must agree on, and errors as they cross a call."""

import grpc

from vfl.errors import ConfigError, RefusedError, UnavailableError, VflError
from vfl.transport.credentials import Credentials

MAX_ENVELOPE_BYTES = 4 << 20
PING_MS = 5_000
SILENCE_MS = 15_000

# gRPC's own threads answer pings, so a busy party is alive and a frozen or cut-off one is not.
_SHARED = [
    ("grpc.max_receive_message_length", MAX_ENVELOPE_BYTES),
    ("grpc.keepalive_time_ms", PING_MS),
    ("grpc.keepalive_timeout_ms", SILENCE_MS),
    ("grpc.http2.ping_timeout_ms", SILENCE_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_SHARED,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_MS // 2),
    ("grpc.max_concurrent_streams", 64),
]
_CLIENT_OPTIONS = [
    *_SHARED,
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.use_local_subchannel_pool", 1),
]

_STATUS: dict[type[VflError], grpc.StatusCode] = {
    RefusedError: grpc.StatusCode.PERMISSION_DENIED,
    ConfigError: grpc.StatusCode.INVALID_ARGUMENT,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
}


def dial(address: str, credentials: Credentials) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(
        credentials.authority_pem, credentials.key_pem, credentials.certificate_pem
    )
    loopback = address.startswith(("127.", "localhost:", "[::1]:"))
    options = [*_CLIENT_OPTIONS, ("grpc.enable_http_proxy", int(not loopback))]
    return grpc.secure_channel(address, tls, options)


def server_tls(credentials: Credentials) -> grpc.ServerCredentials:
    return grpc.ssl_server_credentials(
        [(credentials.key_pem, credentials.certificate_pem)],
        root_certificates=credentials.authority_pem,
        require_client_auth=True,
    )


def status_of(error: VflError) -> grpc.StatusCode:
    return _STATUS.get(type(error), grpc.StatusCode.FAILED_PRECONDITION)


def error_of(failure: grpc.RpcError) -> VflError:
    code, details = failure.code(), failure.details() or ""
    if code == grpc.StatusCode.FAILED_PRECONDITION:
        return VflError(details)
    for kind in (RefusedError, ConfigError):
        if code == _STATUS[kind]:
            return kind(details)
    return UnavailableError("server: cannot be reached", details)
