"""Where `${env.X}` and `{{secrets.X}}` come from."""

import io
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from evalyard.errors import InputError, Where
from evalyard.formats.text import read_text
from evalyard.secrets.credentials import literal_credentials, parts_of, says_secret
from evalyard.secrets.redactor import Redactor

# Reads a Prefect Secret block by name.
BlockReader = Callable[[str], str | None]


def block_name(name: str) -> str:
    """Prefect allows only lower case, digits and dashes in a block's name."""
    return name.lower().replace("_", "-")


class Vault:
    def __init__(self, folders: Sequence[Path]) -> None:
        """`folders` may each hold a `.env`; the first that sets a name wins."""
        self.redactor = Redactor()
        self.blocks: BlockReader | None = None
        self.secret_names: set[str] = set()
        self._folders = list(dict.fromkeys(folders))
        self._from_blocks: dict[str, str | None] = {}

    def find(self, name: str, secret: bool) -> str | None:
        value = os.environ.get(name) or self._dotenv.get(name)
        if not value and self.blocks:
            if name not in self._from_blocks:
                self._from_blocks[name] = self.blocks(block_name(name))
            value = self._from_blocks[name]
        if not value:
            return None
        # A key pasted with its line break is still that key.
        value = value.strip()
        if self.is_secret(name, secret):
            self.secret_names.add(name)
            for part in parts_of(value):
                self.redactor.add(name, part)
        else:
            self.protect({name: value})
        return value

    def is_secret(self, name: str, secret: bool) -> bool:
        return secret or says_secret(name) or name in self._from_blocks

    def require(self, name: str, secret: bool, where: Where | None) -> str:
        value = self.find(name, secret)
        if value is None:
            block = f'a Prefect Secret block called "{block_name(name)}"'
            raise InputError(
                f"{name} is not set. Set it in the environment, in the project's .env, or in {block}"
                f"{'' if self.blocks else ' (not read with --direct)'}.",
                where,
            )
        return value

    def protect(self, document: Any) -> None:
        """Treat the credentials that are typed into a document as secrets."""
        for name, value in literal_credentials(document):
            self.redactor.add(name, value)

    @cached_property
    def _dotenv(self) -> dict[str, str]:
        values: dict[str, str] = {}
        for file in (folder / ".env" for folder in reversed(self._folders)):
            # The parser alone, without dotenv's expansion, which would rewrite a secret that holds "${".
            for binding in parse_stream(io.StringIO(read_text(file) if file.is_file() else "", newline=None)):
                if binding.error:
                    blank = binding.original.string[: -len(binding.original.string.lstrip())].count("\n")
                    message = "this line is not NAME=value, or its quote is not closed. Mend it."
                    raise InputError(message, Where(file, binding.original.line + blank))
                if binding.key and binding.value:
                    values[binding.key] = binding.value
        return values
