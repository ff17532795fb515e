"""Settings that libraries read from the environment as they load. The user's own values win."""

DEFAULTS = {
    "GRPC_VERBOSITY": "ERROR",
    # Idle threads spin for milliseconds by default, which stalls everything on shared cores.
    "GOMP_SPINCOUNT": "2000",
    "OPENBLAS_THREAD_TIMEOUT": "16",
}
