import pytest

from harness.config.text_files import encoding_of, text_of

TEXTS = ["", "é", "GPU;Coût\nH100;2,80 €\n", "Zürich,São Paulo,±3 µs", "# coding: cp1252\n½ ÷ ¾", "x,1\n" * 999 + "ñ"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_reads_back_however_short_or_unlike_prose(encoding):
    assert [text_of(text.encode(encoding)) for text in TEXTS] == TEXTS


def test_utf_8_that_looks_like_noise_is_still_utf_8():
    for text in ("\x1b[31m§¤¶\x1b[0m ██▌ 50%", "Ã©", "+/v8 模型"):
        assert text_of(text.encode()) == text


@pytest.mark.parametrize("data", [b"\x81\x8d", "plain".encode("utf-16-le")])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(UnicodeError):
        text_of(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_stream_may_be_sampled_inside_a_character(encoding):
    data = "a😀é".encode(encoding)
    assert {data.decode(encoding_of(data[:end])) for end in range(4, len(data))} == {"a😀é"}
