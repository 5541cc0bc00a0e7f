"""When the webhook's certificate is replaced, and what stays trusted meanwhile."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from leafwise.controllers.certificates import Identity, maintained

HOST = "leafwise-webhook.leafwise-system.svc"
START = datetime(2027, 1, 1, tzinfo=UTC)
EMPTY = Identity(b"", b"", b"")
FIRST, OTHER = (maintained(EMPTY, HOST, [], START) for _ in range(2))


def day(number: float) -> datetime:
    return START + timedelta(days=number)


def test_over_three_years_what_was_served_yesterday_is_still_trusted_and_never_near_its_end():
    stored, issued = FIRST, {FIRST.certificate}
    for number in range(1, 3 * 365):
        before, stored = stored, maintained(stored, HOST, [stored.bundle], day(number))
        assert before.certificate in stored.bundle
        assert stored.bundle in (stored.certificate, stored.certificate + before.certificate)
        assert x509.load_pem_x509_certificate(stored.certificate).not_valid_after_utc > day(number + 120)
        issued.add(stored.certificate)
    assert len(issued) == 5


@pytest.mark.parametrize(
    ("stored", "host", "now"),
    [
        (FIRST._replace(certificate=b"text"), HOST, START),
        (FIRST._replace(key=b""), HOST, START),
        (FIRST._replace(key=OTHER.key), HOST, START),
        (FIRST._replace(bundle=OTHER.bundle), HOST, START),
        (FIRST, "renamed.svc", START),
        (FIRST, HOST, day(-1)),
        (FIRST, HOST, day(400)),
    ],
    ids=["garbled", "no key", "another's key", "untrusted", "another host", "not valid yet", "expired"],
)
def test_one_that_would_be_refused_is_replaced_once(stored, host, now):
    new = maintained(stored, host, [b"text"], now)
    assert new.certificate != stored.certificate
    assert maintained(new, host, [new.bundle], now + timedelta(hours=12)) == new


def test_the_old_one_stays_trusted_for_as_long_as_the_renewal_has_not_reached_the_configuration():
    renewed = maintained(FIRST, HOST, [FIRST.bundle], day(250))
    assert maintained(renewed, HOST, [FIRST.bundle], day(260)) == renewed
    assert maintained(renewed, HOST, [renewed.bundle], day(260)).bundle == renewed.certificate


def test_an_emptied_secret_keeps_the_running_replicas_trusted_in_a_bounded_bundle():
    stored = FIRST
    for _ in range(20):
        before, stored = stored, maintained(EMPTY, HOST, [stored.bundle] * 5, START)
        assert before.certificate in stored.bundle
    assert len(set(x509.load_pem_x509_certificates(stored.bundle))) == stored.bundle.count(b"BEGIN") == 8
