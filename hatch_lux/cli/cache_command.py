import json
from argparse import Namespace

from lux_runtime.compiler import disk_cache


def run(options: Namespace) -> int:
    removed = {"removed": disk_cache.clear()} if options.action == "clear" else {}
    sizes = [size for _, size, _ in disk_cache.entries()]
    facts = {
        "folder": disk_cache.home(),
        **removed,
        "entries": len(sizes),
        "bytes": sum(sizes),
        "limit": disk_cache.limit(),
    }
    if options.json:
        print(json.dumps(facts, indent=2))
    else:
        print(*(f"{key:8} {value}" for key, value in facts.items()), sep="\n")
    return 0
