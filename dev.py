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
TOOLS = ROOT / ".tools" / ("Scripts" if os.name == "nt" else "bin")

if len(sys.argv) < 2:
    sys.exit(__doc__)
if not any(TOOLS.glob("uv*")):
    venv.create(TOOLS.parent, with_pip=True)
    subprocess.run([TOOLS / "python", "-m", "pip", "install", "--quiet", "uv"], check=True, stdout=sys.stderr)
# The product alone needs none of the test tools.
scope = ["--no-dev"] if sys.argv[1] == "leastwise" else []
environment = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
command = [TOOLS / "uv", "run", "--project", ROOT, "--python", sys.executable, "--frozen", *scope, *sys.argv[1:]]
try:
    sys.exit(subprocess.call(command, env=environment))
except KeyboardInterrupt:
    sys.exit(130)
