"""rdata's parser, with a short cut for strings, on which it otherwise spends most of its time."""

import bz2
import gzip
import lzma
import re
import struct
from collections.abc import Callable
from typing import Any

from rdata.parser import DEFAULT_ALTREP_MAP, RObject, parse_data
from rdata.parser._xdr import ParserXDR

_ARCHIVES: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}
_XDR = re.compile(rb"(?:RDX[23]\n)?X\n")  # the format that R writes unless told otherwise
_STRING_HEAD = struct.Struct(">ii")  # flags, and the length or -1 for NA
_STRING_TYPE = 9


def parse(data: bytes) -> RObject:
    """The object or the workspace in the bytes of an R data file."""
    for magic, decompress in _ARCHIVES.items():
        if data.startswith(magic):
            data = decompress(data)
    start = _XDR.match(data)
    if start is None:
        return parse_data(data).object
    parser = _Parser(
        memoryview(data)[start.end() :],
        expand_altrep=True,
        altrep_constructor_dict=DEFAULT_ALTREP_MAP,
    )
    saved = parser.parse_all().object
    parser.check_complete()
    return saved


class _Parser(ParserXDR):
    def _parse_vector_value(self, *references: Any, **named: Any) -> list[RObject]:
        """A vector's elements. Equal strings share one object, which is built once."""
        elements = []
        strings: dict[bytes | None, RObject] = {}
        for _ in range(self.parse_int()):
            start = self.file.tell()
            flags, length = _STRING_HEAD.unpack(self.file.read(8).ljust(8, b"\0"))
            if flags & 0x7FF != _STRING_TYPE:
                self.file.seek(start)
                elements.append(self.parse_R_object(*references, **named))
                continue
            text = self.file.read(length) if length >= 0 else None
            if text not in strings:
                self.file.seek(start)
                strings[text] = self.parse_R_object(*references, **named)
            elements.append(strings[text])
        return elements
