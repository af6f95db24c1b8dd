import pytest

from jettok import progress


@pytest.fixture
def advance_clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("time.time", lambda: now[0])
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])

    def advance(seconds):
        now[0] += seconds

    return advance


def test_log_lines_give_the_fraction_and_the_remaining_time(advance_clock, capsys):
    def work(item):
        advance_clock(16)
        return item.upper()

    assert progress.map_with_progress(work, "abcdefgh", "reading") == list("ABCDEFGH")
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["reading: 25%, 01:36 left", "reading: 50%, 01:04 left", "reading: 75%, 00:32 left"]
    progress.map_with_progress(work, "abcdefgh", "reading", hidden=True)
    assert not capsys.readouterr().err


def test_resumed_work_and_earlier_stages_do_not_count_in_the_rate(advance_clock, capsys):
    with progress.show_progress("training") as bar:
        for fraction in (0.5, 0.6, 0.0, 0.5):
            bar.set_fraction(fraction, "loss 1.5")
            advance_clock(60)
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["training: 60%, 04:00 left, loss 1.5", "training: 50%, 01:00 left, loss 1.5"]
