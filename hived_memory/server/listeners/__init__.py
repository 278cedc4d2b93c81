"""The ways in: gRPC on TCP and on a Unix socket, and the JSON gateway. All feed one chain."""
