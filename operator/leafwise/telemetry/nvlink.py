"""Whether a job inside one NVLink domain keeps off its NICs, as it should.

NVLink itself is not measured. A script in the image may turn it off, so the NICs' counters overrule the spec.
"""

from leafwise.telemetry.evidence import Evidence
from leafwise.telemetry.findings import gbps, tcp_fallback

# Far above management traffic. A collective needs both directions, which a download or an upload does not.
EXCHANGE_SHARE = 0.02


def exchange_over_nics(evidence: Evidence) -> str | None:
    """What its nodes exchange through their NICs, if that is enough to be collectives."""
    both_ways = min(evidence.sent or 0, evidence.received or 0)
    if evidence.line_rate and both_ways >= EXCHANGE_SHARE * evidence.line_rate:
        return f"each node exchanges {gbps(both_ways)} through its NICs"
    return tcp_fallback(evidence)
