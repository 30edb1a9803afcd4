"""What the two ends of the Lend call agree on, beside its messages."""

import hashlib

VERSION = 1
HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 2.5
"""A lender that sends nothing for this long is lost."""
SPINE_FACTOR = 10
"""Both times are this much longer for a spine, which is lost along with its lender's switch."""
INSTANCE_BYTES = PROOF_BYTES = 16


def digest(program: bytes) -> bytes:
    """Names a build by p4c's output for it."""
    return hashlib.sha256(program).digest()
