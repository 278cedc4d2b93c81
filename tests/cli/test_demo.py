import subprocess
import sys


def test_the_demo_kills_a_drone_and_keeps_every_promise():
    printed = subprocess.check_output([sys.executable, "-m", "hived_memory", "demo"], text=True)
    assert "SIGKILL before its commit (exit status -9)" in printed
    assert "resumed at step 3" in printed
    assert printed.count("\n ok ") == 6
    assert "extractor  receipt 4, replayed" in printed
