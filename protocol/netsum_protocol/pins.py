"""The end of a token that names the controller's authority, so that a client needs no ca.pem.

TLS trusts an authority for its name and its public key alone (RFC 5280, 6.1.1), and never checks
who signed that certificate. A token therefore carries the key, and its holder makes the rest.

cryptography is imported on first use, since most processes have no such token.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime
from functools import lru_cache

AUTHORITY_NAME = "netsum authority"
_MARK = ".ca-"


def pin_of(authority: bytes) -> str:
    """What ends the tokens of one of netsum's authorities, whose certificate is given as PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_pem_x509_certificate(authority).public_key()
    point = key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    return _MARK + urlsafe_b64encode(point).decode()


def pin_in(token: str) -> str:
    return "".join(token.partition(_MARK)[1:])


@lru_cache(4)
def authority_in(token: str) -> bytes | None:
    """A certificate, as PEM, for the authority that the token pins. ValueError if it is damaged."""
    if not (pin := pin_in(token)):
        return None
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    point = urlsafe_b64decode(pin.removeprefix(_MARK))
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, AUTHORITY_NAME)])
    return (
        x509.CertificateBuilder(name, name, key, 1, datetime(2000, 1, 1), datetime(9999, 1, 1))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
