from types import SimpleNamespace

from nodecheck.session import pace


def test_each_host_is_pinged_once_a_period_and_few_at_a_time(monkeypatch):
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=iter([0, 0.5, 1, 1.5, 2, 30]).__next__))
    ours = pace.Pace()
    *ticks, after_a_stall = (ours.pings_due(8, timeout=30) for _ in range(5))
    assert ticks == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert after_a_stall == list(range(8))
