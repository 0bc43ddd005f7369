"""Rewriting a checkpoint in pickle's protocol 2, which is the only one that torch's safe reader knows.

Nothing is unpickled here. Instructions are swapped for older ones, and the safe reader still judges every one.
"""

import io
import pickle
import pickletools
import shutil
import zipfile
from pathlib import Path

from acclimate._data.limits import MAX_ARRAY_BYTES
from acclimate._errors import UsageError

_TEXTS = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
# Weights are made of neither bytes nor sets, so any value may stand for those.
_REPLACEMENTS = {
    **dict.fromkeys(("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"), pickle.NONE),
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
    "PROTO": pickle.PROTO + bytes([2]),
}


def in_protocol_2(path: Path) -> Path | io.BytesIO:
    """A rewritten copy in memory, or the path itself if the file needs no change or cannot be changed."""
    if not zipfile.is_zipfile(path):
        return path
    with zipfile.ZipFile(path) as given:
        main = next((name for name in given.namelist() if name.endswith("/data.pkl")), None)
        if main is None:
            return path
        with given.open(main) as member:
            if protocol_of(member.read(2)) <= 2:
                return path
        if sum(info.file_size for info in given.infolist()) > MAX_ARRAY_BYTES:
            raise UsageError(
                f"{path} is past the limit of {MAX_ARRAY_BYTES // 2**30} GiB for a checkpoint with a pickle_protocol "
                'over 2. Save the weights alone, with torch.save(model.state_dict(), "weights.pt").'
            )
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as made:
            made.writestr(main, _rewritten(given.read(main)))
            for name in set(given.namelist()) - {main}:
                with given.open(name) as source, made.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
    content.seek(0)
    return content


def protocol_of(start: bytes) -> int:
    """The protocol of a pickle with these first bytes. It is 0 for anything but a pickle of protocol 2 or later."""
    is_pickle = len(start) > 1 and start[:1] == pickle.PROTO and start[1] <= pickle.HIGHEST_PROTOCOL
    return start[1] if is_pickle else 0


def _rewritten(pickled: bytes) -> bytes:
    instructions = list(pickletools.genops(pickled))
    ends = [start for _, _, start in instructions[1:]] + [len(pickled)]
    # Texts stay texts until the end, since the last two may turn out to be a class's module and name.
    parts: list[bytes | str] = []
    texts: dict[int, str] = {}
    remembered = 0
    for (instruction, argument, start), end in zip(instructions, ends, strict=True):
        name = instruction.name
        if name in _TEXTS:
            parts.append(str(argument))
        elif name == "MEMOIZE":
            last = parts[-1]
            if isinstance(last, str):
                texts[remembered] = last
            else:
                parts.append(pickle.LONG_BINPUT + remembered.to_bytes(4, "little"))
            remembered += 1
        elif name in ("BINGET", "LONG_BINGET") and argument in texts:
            parts.append(texts[argument])
        elif name == "STACK_GLOBAL":
            parts[-2:] = [pickle.GLOBAL + f"{parts[-2]!s}\n{parts[-1]!s}\n".encode()]
        elif name != "FRAME":
            parts.append(_REPLACEMENTS.get(name, pickled[start:end]))
    return b"".join(_text_instruction(part) if isinstance(part, str) else part for part in parts)


def _text_instruction(text: str) -> bytes:
    content = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + len(content).to_bytes(4, "little") + content
