"""Fails if the facade has lost a name: facade.py RELEASED.json CURRENT.json, both from rustdoc."""

import json
import sys
from pathlib import Path


def names(file: str) -> set[str]:
    index = json.loads(Path(file).read_text())["index"]
    return {
        f"{module['name']}::{index[str(item)]['name'] or index[str(item)]['inner']['use']['name']}"
        for module in index.values()
        for item in module["inner"].get("module", {}).get("items", [])
        if index[str(item)]["visibility"] == "public"
    }


released, current = map(names, sys.argv[1:])
if released - current:
    sys.exit(f"the facade no longer offers {', '.join(sorted(released - current))}")
print(f"the facade still offers all {len(released)} names")
