from examples import fluorescence


def test_the_example_rebuilds_new_samples_and_draws(tmp_path, capsys):
    fluorescence.main(tmp_path)
    assert "error on new samples" in capsys.readouterr().out
    assert (tmp_path / "fluorescence.png").stat().st_size
