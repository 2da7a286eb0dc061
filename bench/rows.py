"""What is measured, and the targets. To add either, add a line."""

from typing import Callable, NamedTuple, Optional

from rig import Rig

# Both perftest and UCX write MB for 2^20 bytes.
GB_PER_MIB = 2**20 / 1e9
MODELS = ("mlx4", "cxgb4", "ehca", "pvrdma", "rdmavt")
SEND_LAT_8 = "ib_send_lat -s 8 -n 200000"


class Measure(NamedTuple):
    unit: str
    take: Callable[[Rig], float]
    # Whether the distance between the cores changes the result.
    by_distance: bool = True


class Row(NamedTuple):
    """`name`, divided by `reference` if there is one, should be `relation` (<= or >=) `bound`."""
    name: str
    reference: Optional[str] = None
    relation: Optional[str] = None
    bound: float = 0


def latency(line: str, options: str = "") -> Measure:
    return Measure("us", lambda rig: rig.perftest(line, "median_us", options))


def bandwidth(line: str, options: str = "") -> Measure:
    return Measure("GB/s", lambda rig: rig.perftest(line, "mean_mib_s", options) * GB_PER_MIB)


def message_rate(line: str, options: str = "") -> Measure:
    return Measure("M/s", lambda rig: rig.perftest(line, "million_messages_s", options))


def ucx_latency(arguments: str) -> Measure:
    return Measure("us", lambda rig: rig.ucx(arguments, "50.0_percentile_lat"))


def ucx_bandwidth(arguments: str) -> Measure:
    return Measure("GB/s", lambda rig: rig.ucx(arguments, "overall_bw") * GB_PER_MIB)


def ucx_message_rate(arguments: str) -> Measure:
    return Measure("M/s", lambda rig: rig.ucx(arguments, "overall_mr") / 1e6)


def limit(name: str, unit: str) -> Measure:
    return Measure(unit, lambda rig: rig.limit(name))


def system_calls(line: str) -> Measure:
    return Measure("/message", lambda rig: rig.system_calls_per_message(line), by_distance=False)


def idle(name: str, unit: str) -> Measure:
    return Measure(unit, lambda rig: rig.idle(name), by_distance=False)


def connections(name: str, unit: str) -> Measure:
    return Measure(unit, lambda rig: rig.connections(name), by_distance=False)


# Samples are short, so that the cores seldom move during one.
MEASURES = {
    "send_lat_8": latency(SEND_LAT_8),
    **{f"send_lat_8_{model}": latency(SEND_LAT_8, f"--model {model}") for model in MODELS},
    "send_lat_events": latency("ib_send_lat -s 8 -n 5000 -e"),
    "write_lat_8": latency("ib_write_lat -s 8 -n 50000"),
    "read_lat_8": latency("ib_read_lat -s 8 -n 50000"),
    "atomic_lat": latency("ib_atomic_lat -n 20000"),
    "send_rate_8": message_rate("ib_send_bw -s 8 -n 1000000"),
    "send_bw_64k": bandwidth("ib_send_bw -s 65536 -n 25000"),
    "send_bw_1m": bandwidth("ib_send_bw -s 1048576 -n 1500"),
    "write_bw_1m": bandwidth("ib_write_bw -s 1048576 -n 1500"),
    "read_bw_1m": bandwidth("ib_read_bw -s 1048576 -n 1500"),
    "send_bw_64k_checked": bandwidth("ib_send_bw -s 65536 -n 10000", "--check"),
    "wire_send_lat_8": latency("ib_send_lat -m 4096 -s 8 -n 20000", "--wire"),
    "wire_write_bw_1m": bandwidth("ib_write_bw -m 4096 -s 1048576 -n 500", "--wire"),
    "wire_write_bw_1m_lossy": bandwidth("ib_write_bw -m 4096 -s 1048576 -n 200",
                                        "--wire --fault on=packet,prob=0.01,do=drop"),
    "send_system_calls": system_calls("ib_send_lat -s 8"),
    "idle_cpu": idle("idle_cpu", "%"),
    "idle_memory": idle("idle_memory", "MiB"),
    "cm_rate": connections("cm_rate", "/s"),
    "cm_held": connections("cm_held", "connections"),

    "ucx_tag_lat_8": ucx_latency("-t tag_lat -s 8 -n 200000"),
    "ucx_tag_rate_8": ucx_message_rate("-t tag_bw -s 8 -n 1000000"),
    "ucx_tag_bw_64k": ucx_bandwidth("-t tag_bw -s 65536 -n 25000"),
    "ucx_tag_bw_1m": ucx_bandwidth("-t tag_bw -s 1048576 -n 1500"),

    "wakeup_latency": limit("wakeup_latency", "us"),
    "cross_memory_8": limit("cross_memory_8", "us"),
    "cross_memory_1m": limit("cross_memory_1m", "GB/s"),
    "udp_latency": limit("udp_latency", "us"),
    "udp_4k_segmented": limit("udp_4k_segmented", "GB/s"),
}

ROWS = (
    Row("send_lat_8", "ucx_tag_lat_8", "<=", 1.5),
    *(Row(f"send_lat_8_{model}", "send_lat_8", "<=", 1.3) for model in MODELS),
    Row("atomic_lat", "ucx_tag_lat_8"),
    Row("send_lat_events", "wakeup_latency"),
    Row("send_rate_8", "ucx_tag_rate_8"),
    Row("send_bw_64k", "ucx_tag_bw_64k"),
    Row("send_bw_1m", "ucx_tag_bw_1m", ">=", 1),
    Row("write_lat_8", "cross_memory_8", "<=", 1.3),
    Row("read_lat_8", "cross_memory_8"),
    Row("write_bw_1m", "cross_memory_1m"),
    Row("read_bw_1m", "cross_memory_1m"),
    Row("send_bw_64k_checked", "send_bw_64k", ">=", 0.5),
    Row("wire_send_lat_8", "udp_latency", "<=", 2),
    Row("wire_write_bw_1m", "udp_4k_segmented", ">=", 0.6),
    Row("wire_write_bw_1m_lossy", "wire_write_bw_1m", ">=", 0.25),
    Row("cm_rate", None, ">=", 2000),
    Row("cm_held", None, ">=", 10000),
    # The next two should be zero. Their bounds allow for the noise of the method.
    Row("send_system_calls", None, "<=", 0.001),
    Row("idle_cpu", None, "<=", 0.05),
    Row("idle_memory", None, "<=", 8),
)
