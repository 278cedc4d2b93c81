import yaml
from click.testing import CliRunner

from hived_memory.cli import main
from hived_memory.tokens import SigningKey


def test_prints_a_matching_pair():
    pair = yaml.safe_load(CliRunner().invoke(main, ["keygen"]).stdout)
    assert SigningKey.parse(pair["secret_key_hex"]).public_hex == pair["public_key_hex"]


def test_writes_a_private_file_and_never_over_another(tmp_path):
    path = tmp_path / "keeper.key"
    first, second = (CliRunner().invoke(main, ["keygen", "--out", str(path)]) for _ in range(2))

    assert yaml.safe_load(first.stdout) == {"public_key_hex": SigningKey.from_file(path).public_hex}
    assert path.stat().st_mode & 0o777 == 0o600
    assert (second.exit_code, second.stdout) == (1, "")
    assert "choose another file" in second.stderr
