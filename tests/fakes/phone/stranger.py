"""A phone on the port given that has not authorized this host: it answers all with a challenge."""

import socket
import struct
import sys

AUTH = 0x48545541

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    print("listening", flush=True)
    with server.accept()[0] as connection, connection.makefile("rb") as stream:
        while header := stream.read(24):
            command, kind, _, size, _, _ = struct.unpack("<6I", header)
            stream.read(size)
            if (command, kind) != (AUTH, 3):  # After its public key, the host waits for a tap on Allow.
                connection.sendall(struct.pack("<6I", AUTH, 1, 0, 20, 0, AUTH ^ 0xFFFFFFFF) + bytes(20))
