"""The whole call, from formula and frame to standard errors, beside the peers.

python benchmarks/speed.py [PATTERN...] [--alone]

Set RSCRIPT if R is not on the path. Exits 1 if a peer's answer disagrees.
"""

import argparse
import re
import sys
import warnings

from cases import CASES
from harness import duration, measure, row

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("patterns", nargs="*", help="run only cases whose key matches one of these")
parser.add_argument("--alone", action="store_true", help="skip the peers")
arguments = parser.parse_args()
warnings.simplefilter("ignore")

print("| Work | pandas | polars | Fastest peer | Ratio | Target |\n|---|---|---|---|---|---|")
agree = True
for key, case in CASES.items():
    if not arguments.patterns or any(re.fullmatch(pattern, key) for pattern in arguments.patterns):
        outcome = measure(case, with_peers=not arguments.alone)
        print(row(case, outcome), flush=True)
        details = [f"{name} {duration(seconds)}" for name, seconds in outcome.peers.items()] + outcome.remarks
        if details:
            print(f"    {key}: {'; '.join(details)}", file=sys.stderr)
        agree &= not any("DISAGREES" in remark for remark in outcome.remarks)
sys.exit(not agree)
