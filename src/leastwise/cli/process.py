"""The process around a command: its streams, warnings, signals and exit status."""

import codecs
import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

from leastwise.document.formatting import printable
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.hints import for_reader, in_shell

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SPELLED = "leastwise.spelled"
_SPELLINGS = {"²": "^2", "³": "^3", "×": "x", "−": "-", "ρ": "rho", "β": "beta", "χ": "chi", "Σ": "sum", "√": "sqrt"}


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `args`, the process is ours to tune."""
    if args is not None:
        return copy_context().run(_run, args)
    # Imports make many objects and no garbage, so collecting after every 700 of them is wasted time.
    gc.set_threshold(200_000)
    # Unwinding, unlike the default action, removes temporary files.
    for number in (getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)):
        # nohup asks for SIGHUP to be ignored.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that the disk cuts short raises no error.
        sys.stdout = open(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
    codecs.register_error(_SPELLED, _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_SPELLED)
    try:
        return _run(sys.argv[1:])
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        # The process is about to end, so looking for garbage among all that was imported would be wasted too.
        gc.freeze()


def _run(args: Sequence[str]) -> int:
    # Only now, so that an early Ctrl-C is quiet too.
    import click

    from leastwise.cli.commands import leastwise
    from leastwise.cli.output import PipeClosed

    in_shell.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", LeastwiseWarning)
            warnings.showwarning = _show_warning
            return int(leastwise.main(args or ["--help"], "leastwise", standalone_mode=False) or 0)
    except click.Abort:
        return INTERRUPTED
    except PipeClosed:
        return PIPE_CLOSED
    except click.UsageError as error:
        return _refuse(
            f"{error.format_message()}\nSee '{error.ctx.command_path if error.ctx else 'leastwise'} --help'."
        )
    except LeastwiseError as error:
        return _refuse(for_reader(str(error)))
    except MemoryError:
        return _refuse("The machine ran out of memory. Use fewer terms or rows, or absorb large categories.")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """Stand-ins for what the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(char, ascii(char)[1:-1]) for char in lacking), error.end


def _refuse(message: str) -> int:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return BAD_INPUT


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("Warning:", printable(" ".join(for_reader(str(message)).split())), file=sys.stderr)
