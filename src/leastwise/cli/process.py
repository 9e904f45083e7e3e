"""The process around a command: its streams, warnings, signals and exit status."""

import codecs
import gc
import io
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from leastwise.cli.startup import defer_numpy_extras
from leastwise.errors import LeastwiseError, LeastwiseWarning

BAD_INPUT, INTERRUPTED, PIPE_CLOSED, TERMINATED = 2, 130, 141, 143
_SPELLED = "leastwise.spelled"
_SPELLINGS = {"²": "^2", "³": "^3", "×": "x", "−": "-", "ρ": "rho", "β": "beta", "χ": "chi", "Σ": "sum", "√": "sqrt"}


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `args`, the process is ours to tune."""
    if args is not None:
        return _run(args)
    # Imports make many objects and no garbage, so collecting after every 700 of them is wasted time.
    gc.set_threshold(200_000)
    # Unwinding, unlike the default action, removes temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    codecs.register_error(_SPELLED, _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELLED)
    try:
        return _run(sys.argv[1:], defer_numpy_extras)
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        # Spares the interpreter a last walk over every object.
        gc.freeze()


def _run(args: Sequence[str], prepare: Callable[[], None] | None = None) -> int:
    import click

    from leastwise.cli.commands import leastwise
    from leastwise.cli.output import PipeClosed

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", LeastwiseWarning)
            warnings.showwarning = _show_warning
            return int(leastwise.main(args or ["--help"], "leastwise", standalone_mode=False, obj=prepare) or 0)
    except click.Abort:
        return INTERRUPTED
    except PipeClosed:
        return PIPE_CLOSED
    except click.UsageError as error:
        return _refuse(
            f"{error.format_message()}\nSee '{error.ctx.command_path if error.ctx else 'leastwise'} --help'."
        )
    except LeastwiseError as error:
        return _refuse(str(error))
    except MemoryError:
        return _refuse("The machine ran out of memory. Use fewer terms or rows, or absorb large categories.")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """Stand-ins for what the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(char, ascii(char)[1:-1]) for char in lacking), error.end


def _refuse(message: str) -> int:
    from leastwise.model.formatting import printable

    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return BAD_INPUT


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from leastwise.model.formatting import printable

    print("Warning:", printable(" ".join(str(message).split())), file=sys.stderr)
