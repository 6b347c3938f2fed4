"""Variants that differ in their hints, or in their config. Pure.

A hint makes a binary faster, and fit for fewer calls. So each call that the build knows of gets up to four binaries:
with all hints that matter, with those of them that the call itself has, with only its unit strides, and with none.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from lux_runtime.model.compilation import Compiled
from lux_runtime.model.triton import ALIGNED, ONE, OPTIONS, Texts, TritonInterface, split_hint, without_hints
from lux_runtime.ops.triton.arguments import constant_text, hints_in
from lux_runtime.ops.triton.decorators import configs_for

_INTEGERS = ("int", "uint")


def with_every_hint(variant: Texts, interface: TritonInterface) -> Texts:
    """Return the variant for a like call in which each array is aligned, and each length is a multiple of 16."""
    alignable = {parameter.name for parameter in interface.parameters if ALIGNED in parameter.hints}
    texts = []
    for path, text in variant:
        can_be_aligned = text.startswith(("*", *_INTEGERS)) and path.partition("[")[0] in alignable
        texts.append((path, f"{text}:{ALIGNED}" if can_be_aligned and not split_hint(text)[1] else text))
    return tuple(texts)


def hinted_integers(variant: Texts) -> list[str]:
    texts = dict(variant)
    return [path for path, _ in hints_in(variant) if texts[path].startswith(_INTEGERS)]


def without(variant: Texts, paths: Collection[str]) -> Texts:
    """Return a variant with no hint for these paths."""
    return tuple([(path, split_hint(text)[0] if path in paths else text) for path, text in variant])


def is_as_fast(compiled: Compiled, with_more_hints: Compiled) -> bool:
    has_the_same_layouts = not compiled.failure and compiled.layouts == with_more_hints.layouts
    return has_the_same_layouts and compiled.wide_bytes >= with_more_hints.wide_bytes


def tiers(fastest: Texts, own: Texts) -> list[Texts]:
    """Return the variants to build, with the most hints first. The second serves the call that `own` is for."""
    lacking = [path for path, hint in hints_in(fastest) if (path, hint) not in hints_in(own)]
    aligned = [path for path, hint in hints_in(fastest) if hint != ONE]
    return [fastest, without(fastest, lacking), without(fastest, aligned), without_hints(fastest)]


def config_changes(
    variant: Texts, interface: TritonInterface, known: Sequence[TritonInterface], listed: Mapping[str, Any]
) -> list[dict[str, str]]:
    """Return what to try on a target, in turn: the variant's config, and those that follow it in the target's list.

    `known` has the interface for each target. A config that none of them lists was the caller's, and stays.
    """
    texts = OPTIONS | dict(variant)
    used = [config for other in known for config in _configs(other, listed) if config.items() <= texts.items()]
    configs = list(_configs(interface, listed))
    if not used or not configs:
        return [{}]
    return configs[configs.index(used[0]) :] if used[0] in configs else configs


def _configs(interface: TritonInterface, listed: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    for decorator in interface.decorators:
        for config in configs_for(decorator, listed) if decorator.configs else ():
            yield {name: constant_text(value) for name, value in config.items()}


def with_config(variant: Texts, config: Mapping[str, str], interface: TritonInterface) -> Texts:
    """Return a variant with a config's values. An option at its default is left out, unless it is a parameter too."""
    names = {parameter.name for parameter in interface.parameters}
    texts = dict(variant) | dict(config)
    return tuple(sorted((name, text) for name, text in texts.items() if name in names or text != OPTIONS.get(name)))
