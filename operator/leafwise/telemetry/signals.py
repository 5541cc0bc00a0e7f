"""Every query that Leafwise asks. Each covers the whole cluster, so no job adds one or appears in one."""

import json
from enum import Enum, auto
from string import Template
from typing import NamedTuple

from leafwise.telemetry.source import Source

NODE_LABELS = ("node", "nodename", "kubernetes_node", "hostname", "Hostname")
"""Where scrape configurations and exporters put a node's name."""


class Scope(Enum):
    """What one series of a signal is about."""

    ADDRESS = auto()
    NODE = auto()
    PORT = auto()
    GPU = auto()
    SWITCH_PORT = auto()
    POD = auto()


class Signal(NamedTuple):
    name: str
    scope: Scope
    origin: str
    """What a person would look for when it is missing."""
    query: str
    mostly_zero: bool = False
    """Zeros are left on the server, which spares most of the answer."""

    def promql(self, source: Source) -> str:
        # JSON's escapes are also PromQL's.
        labels = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in source.labels.items())
        return Template(source.queries.get(self.name, self.query)).safe_substitute(
            window=f"{source.window}s", step=f"{source.window * 50}ms", labels=labels
        )


_HOST = ",".join(("instance", *NODE_LABELS))
_POD = "namespace,pod,exported_namespace,exported_pod"
_GROUPED_BY = {
    Scope.NODE: f"{_HOST},namespace,pod",
    Scope.PORT: f"{_HOST},namespace,pod,device,port",
    Scope.GPU: f"{_HOST},{_POD},gpu",
    Scope.SWITCH_PORT: "guid,port,switch,uplink,uplink_type,uplink_port",
    Scope.POD: f"{_POD},le",
}
_PHYSICAL = (
    'device!~"lo|(veth|cali|lxc|cilium|cni|flannel|docker|tunl|vxlan|genev|ovs|ovn|br-|kube-|nodelocal).*",'
)
_IB = "node_infiniband_"


def _now(metric: str, matchers: str = "") -> str:
    return f"{metric}{{{matchers}$labels}}"


def _rate(metric: str, matchers: str = "") -> str:
    return f"rate({_now(metric, matchers)}[$window])"


def _increase(metric: str, matchers: str = "") -> str:
    return f"increase({_now(metric, matchers)}[$window])"


def _each(*parts: str) -> str:
    """`or` alone would drop all but the first of the parts that have the same labels. NaNs go too."""
    return " or ".join(f'label_replace({part} >= 0,"part","{n}","","")' for n, part in enumerate(parts))


def _signal(name: str, scope: Scope, origin: str, inner: str, mostly_zero: bool = False) -> Signal:
    # `max` also folds the copies that a pair of Prometheus replicas make.
    return Signal(name, scope, origin, f"max by ({_GROUPED_BY[scope]}) ({inner})", mostly_zero)


def _gpu(name: str, metric: str, most: int, scale: str = "") -> Signal:
    """DCGM writes a number near 2^63 where it has no value, so samples are sifted before the mean."""
    mean = f"avg_over_time(({_now(metric)} <= {most})[$window:$step]){scale}"
    return _signal(name, Scope.GPU, f"{metric} of dcgm-exporter", mean)


def _port(name: str, metric: str, inner: str, mostly_zero: bool = False) -> Signal:
    return _signal(name, Scope.PORT, f"{_IB}{metric} of node_exporter", inner, mostly_zero)


def _switch(name: str, metric: str, inner: str, mostly_zero: bool = False) -> Signal:
    peers = f"max by ({_GROUPED_BY[Scope.SWITCH_PORT]}) ({_now('infiniband_switch_uplink_info')})"
    query = f"{peers} * on (guid,port) group_left () max by (guid,port) ({inner})"
    origin = f"infiniband_switch_port_{metric} of infiniband_exporter"
    return Signal(name, Scope.SWITCH_PORT, origin, query, mostly_zero)


def _histogram(name: str, server: str, *metrics: str) -> Signal:
    either = " or ".join(_increase(f"{metric}_bucket") for metric in metrics)
    query = f"sum by ({_GROUPED_BY[Scope.POD]}) ({either})"
    return Signal(name, Scope.POD, f"{metrics[0]} of {server}", query)


def _engine_histogram(name: str, *metrics: str) -> Signal:
    """vLLM and SGLang name theirs alike. SGLang's router, and some scrapers, turn the colon into `_`."""
    prefixes = ("vllm:", "sglang:", "sglang_")
    signal = _histogram(name, "vLLM", *(prefix + metric for prefix in prefixes for metric in metrics))
    return signal._replace(origin=f"{signal.origin} or sglang:{metrics[0]} of SGLang")


def _traffic(name: str, infiniband: str, network: str) -> Signal:
    inner = f"{_rate(_IB + infiniband)} or {_rate(network, _PHYSICAL)}"
    return _port(name, infiniband, inner)


# Ethernet devices ride along with RDMA ports, and are told from them by having no `port` label.
_SIGNALS = (
    Signal(
        "node_names",
        Scope.ADDRESS,
        "node_uname_info of node_exporter",
        f"max by (instance,nodename) ({_now('node_uname_info')})",
    ),
    _gpu("gpu_sm_active", "DCGM_FI_PROF_SM_ACTIVE", 1),
    _gpu("gpu_tensor_active", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 1),
    _gpu("gpu_utilisation", "DCGM_FI_DEV_GPU_UTIL", 100, " / 100"),
    _gpu("gpu_clock", "DCGM_FI_DEV_SM_CLOCK", 100_000),
    _traffic("port_sent", "port_data_transmitted_bytes_total", "node_network_transmit_bytes_total"),
    _traffic("port_received", "port_data_received_bytes_total", "node_network_receive_bytes_total"),
    _port(
        "port_rate",
        "rate_bytes_per_second",
        f"{_now(_IB + 'rate_bytes_per_second')} or {_now('node_network_speed_bytes', _PHYSICAL)}",
    ),
    _port(
        "port_down",
        "state_id",
        f"({_now(_IB + 'state_id')} >= 0) != bool 4 or {_now('node_network_up', _PHYSICAL)} == bool 0",
        True,
    ),
    _port(
        "port_errors",
        "symbol_error_total",
        _each(
            _increase(_IB + "symbol_error_total"),
            _increase(_IB + "port_errors_received_total"),
            _increase("node_network_receive_errs_total", _PHYSICAL),
        ),
        True,
    ),
    _port(
        "port_flaps",
        "link_downed_total",
        _each(
            _increase(_IB + "link_downed_total"),
            _increase(_IB + "link_error_recovery_total"),
            _increase("node_network_carrier_down_changes_total", _PHYSICAL),
        ),
        True,
    ),
    _port("port_wait", "port_transmit_wait_total", _rate(_IB + "port_transmit_wait_total"), True),
    _port(
        "port_slowdowns", "rp_cnp_packets_handled_total", _rate(_IB + "rp_cnp_packets_handled_total"), True
    ),
    _signal(
        "node_paused",
        Scope.NODE,
        "node_ethtool_received_prioN_pause_duration of node_exporter",
        f"({_each(*(_rate(f'node_ethtool_received_prio{n}_pause_duration') for n in range(8)))}) / 1e6",
        True,
    ),
    _signal(
        "node_disk_busy",
        Scope.NODE,
        "node_disk_io_time_seconds_total of node_exporter",
        _rate("node_disk_io_time_seconds_total"),
    ),
    _signal(
        "node_io_stall",
        Scope.NODE,
        "node_pressure_io_waiting_seconds_total of node_exporter",
        _rate("node_pressure_io_waiting_seconds_total"),
    ),
    _signal(
        "node_storage_written",
        Scope.NODE,
        "node_mountstats_nfs_total_write_bytes_total of node_exporter",
        _rate("node_mountstats_nfs_total_write_bytes_total"),
    ),
    _switch(
        "switch_sent", "transmit_data_bytes_total", _rate("infiniband_switch_port_transmit_data_bytes_total")
    ),
    _switch(
        "switch_received",
        "receive_data_bytes_total",
        _rate("infiniband_switch_port_receive_data_bytes_total"),
    ),
    _switch("switch_rate", "rate_bytes_per_second", _now("infiniband_switch_port_rate_bytes_per_second")),
    _switch(
        "switch_errors",
        "symbol_error_total",
        _each(
            _increase("infiniband_switch_port_symbol_error_total"),
            _increase("infiniband_switch_port_receive_errors_total"),
        ),
        True,
    ),
    _switch(
        "switch_flaps",
        "link_downed_total",
        _each(
            _increase("infiniband_switch_port_link_downed_total"),
            _increase("infiniband_switch_port_link_error_recovery_total"),
        ),
        True,
    ),
    _engine_histogram("first_token_seconds", "time_to_first_token_seconds"),
    _histogram("first_response_ms", "Triton", "nv_inference_first_response_histogram_ms"),
    _engine_histogram("inter_token_seconds", "inter_token_latency_seconds", "time_per_output_token_seconds"),
    _engine_histogram("end_to_end_seconds", "e2e_request_latency_seconds"),
)
SIGNALS = {signal.name: signal for signal in _SIGNALS}


def origins(*names: str) -> str:
    return " or ".join(SIGNALS[name].origin for name in names)
