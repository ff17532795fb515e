"""Pure functions on arrays. Nothing here knows of files, parties or gRPC."""
