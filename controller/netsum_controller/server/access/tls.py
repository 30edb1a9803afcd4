"""The certificate in a TLS folder: the operator's own, or one from an authority kept there."""

import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from netsum_controller.errors import InvalidError
from netsum_os.files import PRIVATE, PUBLIC, make_private_folder, write_whole
from netsum_protocol.pins import AUTHORITY_NAME, pin_of

AUTHORITY, AUTHORITY_KEY, CERTIFICATE, KEY = "ca.pem", "ca-key.pem", "cert.pem", "key.pem"
_AUTHORITY_DAYS, _CERTIFICATE_DAYS = 3650, 820
_ISSUED_TO = "netsum controller"
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Identity:
    """One certificate, in the forms that gRPC and the web server take."""

    grpc: grpc.ServerCredentials
    web: ssl.SSLContext | None


def identity(folder: Path, hosts: Iterable[str]) -> Identity:
    """The certificate in a TLS folder, for these hosts.

    A folder with no certificate gets an authority, which then signs one for hosts each time.
    """
    try:
        make_private_folder(folder)
        for name in (KEY, AUTHORITY_KEY):
            if (folder / name).exists() and (folder / name).stat().st_mode & 0o007:
                raise ValueError(f"other users can read {name}; chmod 600 it")
        if not any((folder / n).exists() for n in (AUTHORITY, CERTIFICATE, KEY)):
            _found_authority(folder)
        if (folder / AUTHORITY_KEY).exists():
            _check_replaceable(folder / CERTIFICATE)
            _issue(folder, hosts)
        pair = (folder / KEY).read_bytes(), (folder / CERTIFICATE).read_bytes()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
        expiry = x509.load_pem_x509_certificates(pair[1])[0].not_valid_after_utc
        if expiry < datetime.now(timezone.utc):
            raise ValueError(f"{CERTIFICATE} expired on {expiry:%Y-%m-%d}")
    except ssl.SSLError:
        problem = f"{CERTIFICATE} and {KEY} are not a PEM certificate and its unencrypted key"
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    except ValueError as error:
        problem = str(error)
    else:
        return Identity(grpc.ssl_server_credentials([pair]), context)
    raise InvalidError(f"cannot use the TLS folder {folder}: {problem}")


def fresh_identity(hosts: Iterable[str]) -> tuple[Identity, bytes]:
    """A certificate for the API alone, and its new authority's as PEM. No file is written."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = _self_signed(signer)
    pair = _key_pem(key), _signed(key, hosts, authority, signer).public_bytes(_PEM)
    return Identity(grpc.ssl_server_credentials([pair]), None), authority.public_bytes(_PEM)


def own_pin(folder: Path) -> str:
    """The pin of the authority that netsum has made in the folder, if there is one."""
    with suppress(OSError, ValueError):
        if (folder / AUTHORITY_KEY).exists():
            return pin_of((folder / AUTHORITY).read_bytes())
    return ""


def _check_replaceable(certificate: Path) -> None:
    """Issuing overwrites the key too, and an operator's own may have no other copy."""
    if not certificate.exists():
        return
    with suppress(ValueError):
        subject = x509.load_pem_x509_certificates(certificate.read_bytes())[0].subject
        if subject.rfc4514_string() == f"CN={_ISSUED_TO}":
            return
    raise ValueError(
        f"netsum did not issue {CERTIFICATE}. To use it, move {AUTHORITY} and {AUTHORITY_KEY} "
        f"away; to get a new one, move {CERTIFICATE} and {KEY} away"
    )


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    write_whole(path, _key_pem(key), PRIVATE)
    return key


def _draft(
    name: str, issuer: x509.Name | None, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now = datetime.now(timezone.utc)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer or subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # A client's clock may be behind.
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _authority_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        raise ValueError(f"{AUTHORITY_KEY} is damaged") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError(f"{AUTHORITY_KEY} is not netsum's; bring only {CERTIFICATE} and {KEY}")
    return key


def _found_authority(folder: Path) -> None:
    """A key that is there alone is one whose founding was cut short."""
    path = folder / AUTHORITY_KEY
    key = _authority_key(path) if path.exists() else _new_key(path)
    write_whole(folder / AUTHORITY, _self_signed(key).public_bytes(_PEM), PUBLIC)


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    draft = _draft(AUTHORITY_NAME, None, key, _AUTHORITY_DAYS)
    return draft.add_extension(signs_certificates, critical=True).sign(key, hashes.SHA256())


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _issue(folder: Path, hosts: Iterable[str]) -> None:
    try:
        authority = x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes())
    except ValueError:
        raise ValueError(f"{AUTHORITY} is damaged") from None
    signer = _authority_key(folder / AUTHORITY_KEY)
    signed = _signed(_new_key(folder / KEY), hosts, authority, signer)
    write_whole(folder / CERTIFICATE, signed.public_bytes(_PEM), PUBLIC)


def _signed(
    key: ec.EllipticCurvePrivateKey,
    hosts: Iterable[str],
    authority: x509.Certificate,
    signer: ec.EllipticCurvePrivateKey,
) -> x509.Certificate:
    names = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys(hosts)))
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        _draft(_ISSUED_TO, authority.subject, key, _CERTIFICATE_DAYS)
        .add_extension(names, critical=False)
        .add_extension(signed_by, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
