"""Run a command in the project's environment, setting it up first. Needs only Python 3.11 or newer.

python dev.py leastwise --help
python dev.py pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def set_up(with_tools):
    if not any(BIN.glob("uv*")):
        venv.create(BIN.parent, with_pip=True)
        subprocess.run([BIN / "python", "-m", "pip", "install", "--quiet", "uv"], check=True, stdout=sys.stderr)
    install = [
        "pip",
        "install",
        "--quiet",
        "--python",
        BIN.parent,
        "--constraint",
        "requirements.lock",
        "--editable",
        ".",
    ]
    subprocess.run([BIN / "uv", *install, *["--group", "dev"] * with_tools], check=True, cwd=ROOT)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.version_info < (3, 11):
        sys.exit(__doc__)
    try:
        set_up(with_tools=sys.argv[1] != "leastwise")
        path = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
        sys.exit(subprocess.call([BIN / sys.argv[1], *sys.argv[2:]], env={**os.environ, "PATH": path}))
    except KeyboardInterrupt:
        sys.exit(130)
