"""The webhook's certificate and the bundle that trusts it: what the Secret should hold at a given time.

The certificate is self-signed, so there is no CA key to guard. A renewal puts the new certificate in the
bundle beside the earlier ones, which replicas are still serving. Those are dropped a day later.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
OVERLAP = timedelta(days=1)
# A new certificate is backdated by this much, for an API server whose clock is behind.
_CLOCK_SKEW = timedelta(hours=1)
# Bounds the bundle when some tool empties the Secret again and again.
_MAX_TRUSTED = 8
_PEM = serialization.Encoding.PEM


class Identity(NamedTuple):
    """The Secret's content, each part in PEM."""

    certificate: bytes
    key: bytes
    bundle: bytes


def maintained(stored: Identity, host: str, trusted: Sequence[bytes], now: datetime) -> Identity:
    """What should be stored, which is nearly always what is. `trusted` are the other bundles in use."""
    if not _is_good(stored, host, now):
        earlier = [each for bundle in (stored.bundle, *trusted) for each in _parsed(bundle)]
        return _issued(host, [each for each in earlier if each.not_valid_after_utc > now], now)
    certificate = _parsed(stored.certificate)[0]
    is_settled = now > certificate.not_valid_before_utc + OVERLAP and set(trusted) <= {stored.bundle}
    # One that a CA signed, as Helm's is, needs its bundle as it is.
    if is_settled and certificate in _parsed(stored.bundle):
        return stored._replace(bundle=certificate.public_bytes(_PEM))
    return stored


def _is_good(stored: Identity, host: str, now: datetime) -> bool:
    """Whether the API server would accept it, and it has a third of its life left."""
    try:
        chain = x509.load_pem_x509_certificates(stored.certificate)
        key = serialization.load_pem_private_key(stored.key, None, unsafe_skip_rsa_key_validation=True)
        names = chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False
    start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
    return (
        start <= now < end - (end - start) / 3
        and host in names.get_values_for_type(x509.DNSName)
        and key.public_key() == chain[0].public_key()
        and any(_signed(chain[-1], issuer) for issuer in _parsed(stored.bundle))
    )


def _signed(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        certificate.verify_directly_issued_by(issuer)
        return True
    return False


def _parsed(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _issued(host: str, earlier: list[x509.Certificate], now: datetime) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # A verifier finds an issuer by its name, so no two in a bundle have the same one.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"leafwise-webhook-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    bundle = list(dict.fromkeys([certificate, *earlier]))[:_MAX_TRUSTED]
    return Identity(
        certificate.public_bytes(_PEM),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        b"".join(each.public_bytes(_PEM) for each in bundle),
    )
