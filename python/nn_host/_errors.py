"""One exception for each kind of failure. The native module finds them by their names."""


class Error(Exception):
    """Any failure of nn's. Its text names the thing, the cause and, if there is one, the remedy."""


class ShapeError(Error, ValueError, IndexError):
    """A shape, an axis or a position does not fit."""


class DTypeError(Error, TypeError):
    """A dtype does not fit."""


class InvalidError(Error, ValueError, IndexError):
    """A parameter, an index, an option or an operand is wrong, or an output cannot be written."""


class ProgramError(Error, ValueError):
    """A pointwise program has a syntax or type error."""


class UnsupportedError(Error, NotImplementedError):
    """The backend has no kernel for the call, and a fallback is ruled out."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or reached its cap. The backend goes on working."""


class DeviceLostError(Error, RuntimeError):
    """The device is gone. Every later call on this backend fails too."""


class PluginError(Error, RuntimeError):
    """A plugin failed for a reason of its own."""


class NotFoundError(Error, LookupError):
    """No plugin has that name."""


class UnavailableError(Error, RuntimeError):
    """The plugin is sound, but has no such device here."""


class RejectedError(Error, RuntimeError):
    """The plugin's manifest or library cannot be used."""


class FileError(Error, OSError):
    """A file cannot be read or written, or does not hold what it should."""


class StaleError(Error, RuntimeError):
    """A graph would no longer give what its calls give. Record it again."""
