import pytest

from nodecheck.transport.known_hosts import Entry, entry_name, is_for, read_entries


@pytest.mark.parametrize(
    ("names", "address", "port", "expected"),
    [
        ("gpu01,10.0.0.1", "GPU01", 22, True),
        ("gpu01", "gpu011", 22, False),
        ("gpu01", "gpu01", 2222, False),
        ("[gpu0?]:2222", "gpu01", 2222, True),
        ("gpu*,!gpu02", "gpu01", 22, True),
        ("gpu*,!gpu02", "gpu02", 22, False),
        ("|1|broken", "gpu01", 22, False),
    ],
)
def test_names_match_as_in_openssh(names, address, port, expected):
    assert is_for(Entry("", names, "ssh-ed25519", "AAAA"), entry_name(address, port)) == expected


def test_markers_comments_and_broken_lines(tmp_path):
    file = tmp_path / "known_hosts"
    file.write_bytes(b"\xef\xbb\xbf# a b c\r\n\r\nhalf\r\n@revoked * ssh-rsa AAAA why\r\ngpu01\tssh-ed25519 BBBB")
    assert list(read_entries([str(file), str(tmp_path / "absent")])) == [
        Entry("@revoked", "*", "ssh-rsa", "AAAA"),
        Entry("", "gpu01", "ssh-ed25519", "BBBB"),
    ]
