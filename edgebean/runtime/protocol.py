"""Messages between the host and the agent: one line of JSON, then as many raw bytes as that line says."""

import json
from typing import IO, Any, Dict, Optional, Tuple

# Login scripts print to the same stream, so a message is marked.
MARK = b"@edgebean "
# The agent ends itself after this long without a word from the host, so a cut link leaves nothing running.
HOST_SILENCE_SECONDS = 20

Message = Tuple[Dict[str, Any], bytes]


def encode(fields: Dict[str, Any], payload: bytes = b"") -> bytes:
    return MARK + json.dumps(dict(fields, bytes=len(payload))).encode() + b"\n" + payload


def receive(stream: IO[bytes]) -> Optional[Message]:
    """The next whole message, or None when the stream ends."""
    for line in stream:
        if MARK in line and line.endswith(b"\n"):
            fields = json.loads(line[line.index(MARK) + len(MARK) :].decode())
            size = fields.pop("bytes")
            payload = stream.read(size)
            return (fields, payload) if len(payload) == size else None
    return None
