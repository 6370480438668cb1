"""transformers keeps tokenizers 1.0 out of the tests' environment, so its interface is put over the older release."""

import sys
from types import SimpleNamespace

import pytest

from harness.config.hub import ModelFiles
from harness.data.tokenize import open_tokenizer
from harness.workloads.server.prompts import Prompts
from tests.support.tokenizer import save_tokenizer


@pytest.mark.parametrize("decodes", [True, False])
def test_a_tokenizer_that_must_be_compiled_and_has_no_offsets(tmp_path, monkeypatch, decodes):
    real = save_tokenizer(tmp_path)
    real.decoder = real.decoder if decodes else None

    class Description:
        truncation = padding = "as saved"

        def compile(self):
            assert (self.truncation, self.padding) == (None, None)
            return SimpleNamespace(
                encode=lambda text, **options: SimpleNamespace(ids=real.encode(text, **options).ids), decode=real.decode
            )

    library = SimpleNamespace(Tokenizer=SimpleNamespace(from_file=lambda path: Description()))
    monkeypatch.setitem(sys.modules, "tokenizers", library)
    prompts = Prompts(open_tokenizer(ModelFiles("data.tokenizer", str(tmp_path))))
    assert [prompts.count(prompts.text(size)) for size in range(1, 40)] == list(range(1, 40))
