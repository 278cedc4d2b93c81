from click.testing import CliRunner

from hived_memory.cli import main


def test_the_demo_kills_a_drone_and_keeps_every_promise():
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    printed = result.stdout
    assert result.exit_code == 0
    assert "SIGKILL before its commit (exit status -9)" in printed
    assert "resumed at step 3" in printed
    assert printed.count("\n ok ") == 6
    assert "extractor  receipt 4, replayed" in printed
