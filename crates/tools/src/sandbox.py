"""Runs inside the sandbox: lays out the run's files, runs the code, and reports what changed.

The job comes as JSON on stdin and the outcome goes as JSON to stdout. Whatever the code prints goes to stderr.
"""

from __future__ import annotations

import base64
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

MOST_FILES: int = 200
MOST_PROCESSES: int = 64
# As a notebook does: print the value of a last expression, and keep a figure that is only shown.
CELL: str = """
import ast, linecache, sys
code = sys.stdin.read()
linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
tree, names = ast.parse(code, "<code>"), {"__name__": "__main__"}
last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
exec(compile(tree, "<code>", "exec"), names)
if last:
    sys.displayhook(eval(compile(ast.Expression(last.value), "<code>", "eval"), names))
plots = sys.modules.get("matplotlib.pyplot")
if plots and "savefig" not in code:
    import itertools, os
    free = (name for name in map("figure-{}.png".format, itertools.count(1)) if not os.path.exists(name))
    for number in plots.get_fignums():
        plots.figure(number).savefig(next(free))
"""


def snapshot() -> dict[str, str]:
    """Every plain file in the working folder, in base64."""
    paths = [path for path in sorted(Path().rglob("*")) if path.is_file() and not path.is_symlink()]
    if len(paths) > MOST_FILES:
        sys.exit(f"The working folder may hold {MOST_FILES} files. No change to it was kept.")
    return {str(path): base64.b64encode(path.read_bytes()).decode() for path in paths}


def main() -> None:
    job = json.load(sys.stdin)
    for name, content in job["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(base64.b64decode(content))
    for limit, most in [(resource.RLIMIT_AS, job["memory"]), (resource.RLIMIT_NPROC, MOST_PROCESSES), (resource.RLIMIT_CORE, 0)]:
        resource.setrlimit(limit, (most, most))
    os.nice(10)
    ended = subprocess.run([sys.executable, "-u", "-B", "-c", CELL], input=job["code"].encode(), stdout=sys.stderr, check=False)
    files = snapshot()
    changed = {name: content for name, content in files.items() if job["files"].get(name) != content}
    removed = [name for name in job["files"] if name not in files]
    json.dump({"status": ended.returncode, "changed": changed, "removed": removed}, sys.stdout)


main()
