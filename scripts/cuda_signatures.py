#!/usr/bin/env python3
"""Print the parameters of CUDA's calls: cuda_signatures.py HEADERS...

Each argument is a folder with the headers of one CUDA version and its CUPTI, as scripts/setup leaves
them in target/tools. The output is crates/kymo-gpu/src/cupti/signatures.txt.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADERS = ["generated_cuda_meta.h", "generated_cuda_runtime_api_meta.h"]
PRELUDE = """
#include <cstdio>
#include <type_traits>
#include <cupti.h>
template <class T> char form() {
    if (std::is_pointer_v<T>) return 'a';
    if (std::is_floating_point_v<T>) return 'r';
    if (std::is_signed_v<T>) return 's';
    if (std::is_integral_v<T> || std::is_enum_v<T>) return 'u';
    return std::is_same_v<T, dim3> ? 't' : 'o';
}
#define SHOW(S, F, T) printf("|" #F ":" T ":%c:%zu:%zu", form<decltype(S::F)>(), offsetof(S, F), sizeof(S::F));
"""


def statements(folder: Path) -> Iterator[str]:
    text = "".join((folder / name).read_text() for name in HEADERS)
    for body, call in re.findall(r"typedef struct \w+ \{([^}]*)\} (\w+)_params;", text):
        fields = [it for it in re.findall(r"(\w[\w *]*?) ?(\w+);", body) if it[1] != "dummy"]
        if fields:
            yield f'printf("{call}");'
            yield from (f'SHOW({call}_params, {name}, "{kind}")' for kind, name in fields)
            yield 'puts("");'


def signatures(folder: Path) -> list[str]:
    source = PRELUDE + "int main() {\n" + "\n".join(statements(folder)) + "\n}"
    with tempfile.TemporaryDirectory() as work:
        build = ["c++", "-std=c++17", "-w", f"-I{folder}", "-xc++", "-", f"-o{work}/show"]
        subprocess.run(build, input=source, text=True, check=True)
        return subprocess.check_output(f"{work}/show", text=True).splitlines()


def main() -> None:
    # Of two versions of a call, the later counts.
    lines = {it.split("|")[0]: it for folder in sys.argv[1:] for it in signatures(Path(folder))}
    print(*sorted(lines.values()), sep="\n")


if __name__ == "__main__":
    main()
