from differential.supervisor import tallies


def test_a_crash_costs_one_seed(tmp_path, monkeypatch):
    (tmp_path / "dying.py").write_text("import os\ndef f(n): return n or os._exit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    from dying import f

    assert list(tallies(f, range(-1, 2))) == [(-1, -1), (0, None), (1, 1)]
