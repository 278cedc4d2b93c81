import io
import random

import pytest
from xxhash import xxh3_128_hexdigest

from hived_memory import ConflictError, InvalidInputError, NotFoundError

DATA = random.Random(1).randbytes(2_300_000)


class Pipe:
    """A source that cannot seek."""

    def __init__(self, data):
        self.read = io.BytesIO(data).read


class Troubled(io.BytesIO):
    """A file to which something happens while it is being sent."""

    def __init__(self, trouble):
        super().__init__(DATA)
        self._trouble, self._is_sending = trouble, False

    def seek(self, position):
        self._is_sending = True
        return super().seek(position)

    def read(self, size):
        if self._is_sending and self.tell():
            self._trouble(self)
        return super().read(size)


def test_every_kind_of_source(memory, tmp_path):
    path = tmp_path / "report.pdf"
    path.write_bytes(DATA)
    part_read = io.BytesIO(b"skip" + DATA)
    part_read.read(4)
    for source in (DATA, path, part_read, Pipe(DATA)):
        stored = memory.artifacts.put("out/report.pdf", source, content_type="application/pdf")
        assert (stored.size, stored.digest) == (len(DATA), xxh3_128_hexdigest(DATA))
    info = memory.artifacts.stat("out/report.pdf")
    assert (info.name, info.size, info.content_type) == (
        "out/report.pdf",
        len(DATA),
        "application/pdf",
    )
    assert memory.artifacts.get("out/report.pdf") == DATA


def test_streaming_ranges_and_progress(memory):
    sent, received = [], []
    memory.artifacts.put("a", DATA, progress=lambda *progress: sent.append(progress))
    with memory.artifacts.open("a", progress=lambda *progress: received.append(progress)) as file:
        assert [file.read(10), file.read(2**20), file.read(), file.read(1)] == [
            DATA[:10],
            DATA[10 : 10 + 2**20],
            DATA[10 + 2**20 :],
            b"",
        ]
    assert sent[-1] == received[-1] == (len(DATA), len(DATA))
    assert sent == sorted(sent) and len(sent) > 1

    end = len(DATA)
    for offset, length in [
        (5, 10),
        (end - 3, None),
        (end - 3, 99),
        (end, None),
        (end + 1, 1),
        (0, 0),
    ]:
        expected = DATA[offset:][:length]
        assert memory.artifacts.get("a", offset=offset, length=length) == expected


def test_list_delete_and_absence(memory):
    for name in ("b/2", "a", "b/1"):
        memory.artifacts.put(name, b"")
    assert memory.artifacts.get("a") == b""
    assert [each.name for each in memory.artifacts.list("b/")] == ["b/1", "b/2"]
    assert [memory.artifacts.delete("a"), memory.artifacts.delete("a")] == [True, False]
    assert memory.artifacts.stat("a") is None
    with pytest.raises(NotFoundError, match="no artifact 'a'"):
        memory.artifacts.get("a")


def test_a_failed_upload_never_replaces_good_data(memory):
    def fail(file):
        raise OSError("the disk is on fire")

    memory.artifacts.put("a", b"good")
    with pytest.raises(OSError, match="on fire"):
        memory.artifacts.put("a", Troubled(fail))
    with pytest.raises(ConflictError, match="changed during the upload"):
        memory.artifacts.put("a", Troubled(io.BytesIO.truncate))
    for source in ("text", io.StringIO("text")):
        with pytest.raises(InvalidInputError, match="binary"):
            memory.artifacts.put("a", source)
    assert memory.artifacts.get("a") == b"good"


def test_an_upload_that_breaks_is_made_again(hive, memory):
    fault = hive.faults.delay(1)
    memory.artifacts.put("a", Pipe(DATA))
    assert fault.struck.is_set()
    assert memory.artifacts.get("a") == DATA
