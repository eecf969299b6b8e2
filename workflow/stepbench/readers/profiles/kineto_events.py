"""One event of a PyTorch trace."""

import msgspec

from stepbench.errors import InputError


class Arguments(msgspec.Struct, gc=False):
    device: int | str | None = None
    correlation: int | str | None = None
    external_id: int | str | None = msgspec.field(default=None, name="External id")
    early_external_id: int | str | None = msgspec.field(default=None, name="external id")
    dims: list[object] | None = msgspec.field(default=None, name="Input Dims")
    early_dims: list[object] | None = msgspec.field(default=None, name="Input dims")
    types: list[str] | None = msgspec.field(default=None, name="Input type")


_ARGUMENTS = msgspec.json.Decoder(Arguments | None)
_NO_ARGUMENTS = msgspec.Raw(b"null")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = 0
    """Microseconds, like `ts`, whatever the file's `displayTimeUnit` says."""
    pid: int | str = 0
    tid: int | str = 0
    args: msgspec.Raw = _NO_ARGUMENTS
    """The raw `args`, decoded on demand: they are most of a trace's bytes, and few are needed."""

    def arguments(self) -> Arguments:
        try:
            return _ARGUMENTS.decode(self.args) or Arguments()
        except msgspec.DecodeError as error:
            raise InputError(f"is not a valid trace: the `args` of {self.name[:80]}: {error}") from None

    def device(self) -> int | str:
        """Gives the device: `pid`, but that is the process in early traces, with capitalised categories."""
        named = self.arguments().device if self.cat[0].isupper() else None
        return self.pid if named is None else named
