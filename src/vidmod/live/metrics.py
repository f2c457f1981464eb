"""Exports the metrics of live channels to Prometheus."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vidmod.errors import UsageError
from vidmod.live.channel import Channel


class _ChannelCollector(Collector):
    def __init__(self, channels: Sequence[Channel]) -> None:
        self._channels = channels

    def collect(self) -> Iterator[Metric]:
        labels, side_labels = ["camera"], ["camera", "side"]
        lag = GaugeMetricFamily(
            "vidmod_live_lag_seconds", "Seconds by which analysis trails the input", labels=labels
        )
        frames = CounterMetricFamily("vidmod_live_frames", "Frames released", labels=labels)
        unanalyzed_frames = CounterMetricFamily(
            "vidmod_live_unjudged_frames", "Frames not analyzed in time", labels=labels
        )
        connected = GaugeMetricFamily(
            "vidmod_live_connected", "1 while connected", labels=side_labels
        )
        connections = CounterMetricFamily(
            "vidmod_live_connections", "Connections established", labels=side_labels
        )
        for channel in self._channels:
            lag.add_metric([channel.name], channel.lag_seconds)
            frames.add_metric([channel.name], channel.frame_count)
            unanalyzed_frames.add_metric([channel.name], channel.unanalyzed_frame_count)
            for side, is_connected in channel.is_connected.items():
                connected.add_metric([channel.name, side], is_connected)
                connections.add_metric([channel.name, side], channel.connection_counts[side])
        yield from (lag, frames, unanalyzed_frames, connected, connections)


def serve_metrics(address: str, channels: Sequence[Channel]) -> None:
    """Serve the metrics of `channels` at `address`: HOST:PORT, or PORT on loopback."""
    registry = CollectorRegistry()
    registry.register(_ChannelCollector(channels))
    ProcessCollector(registry=registry)
    host, _, port = address.rpartition(":")
    try:
        start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except (ValueError, OverflowError, OSError) as error:
        detail = f"cannot listen on {address}, which must be a free [HOST:]PORT: {error}"
        raise UsageError(detail, option="metrics", code="invalid_address") from None
