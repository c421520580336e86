"""Prints the licences of the crates in Kymo's binary, which its packages must carry."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path


def cargo(arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments.split(), "--locked"], text=True)


tree = cargo("tree -p kymo -p kymo-agent --edges normal,no-proc-macro --prefix none")
linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
metadata = cargo("metadata --format-version 1 --filter-platform x86_64-unknown-linux-gnu")
crates_by_text = defaultdict(list)
for crate in json.loads(metadata)["packages"]:
    name = f"{crate['name']} v{crate['version']}"
    if crate["source"] is None or name not in linked:
        continue
    print(f"{name}: {crate['license']}, {crate['repository']}")
    for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
        if path.is_file() and path.name.upper().startswith(("LICEN", "COPY", "NOTICE")):
            crates_by_text[path.read_text(errors="replace").strip()].append(name)
for text, names in crates_by_text.items():
    print(f"\n==== {', '.join(names)}\n\n{text}")
