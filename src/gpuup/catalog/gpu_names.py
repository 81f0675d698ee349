"""Finds the GPU that a person or a driver names: "rx6800", "NVIDIA A100-SXM4-80GB", "gfx1030", "8.6"."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec import structs

from gpuup.catalog.gpus import Model, chips, identify, model_of
from gpuup.catalog.targets import parse_override, target_info, target_version, targets, vendor_of
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import VendorRecord, vendor_record, vendors
from gpuup.support.errors import InputError
from gpuup.support.text import in_words

_LONGEST_NAME = 300
_MEMORY = re.compile(r"(?<= )([0-9]{1,3})(?: ?gi?b|g)\b")
# Words that say nothing about the chip: form factors and the makers of boards.
_NOISE = (
    r"\b(?:tm|r|advanced micro devices|inc|corporation|graphics|gpu|card|series|generation|accelerator"
    r"|tensor core|sxm[0-9]?|pcie|nvl|oam|hbm[0-9]e?|gddr[0-9]x?|dgxs|vf|mxgpu|hf|grid|lhr|oem|laptop|mobile|notebook"
    r"|embedded|passive|active|ac|3e|mig [0-9]g|with|max q"
    r"|design|blackwell|workstation|server|edition|founders|developer kit|engineering reference"
    r"|asus|msi|gigabyte|evga|zotac|sapphire|xfx|powercolor|asrock|pny|palit|gainward|inno3d|rog|tuf|gaming|oc"
    r"|nitro|pulse|ventus|windforce|aorus|dual)\b"
)
_CHIP_VARIANT = re.compile(r"\b([agt][abdkmpuv][12][01][0-9])b?(?:gl)?m?\b")  # lspci writes GA104GLM for a GA104.
# A name that is followed by one of these is another product's.
_MODEL_SUFFIXES = frozenset({"ti", "super", "xt", "xtx", "gre", "ada"})
_SERIES = re.compile(r"^(?:aipro|rtx|gtx|rx|gt|pro|r9|jetson)")


def find_model(text: str) -> Model | None:
    """None unless the text names GPUs of one target."""
    matches = _matches(text)
    return matches[0] if len({model.target for model in matches}) == 1 else None


def parse_gpu(text: str) -> Model:
    """Like `find_model`, with an error that suggests names."""
    if model := find_model(text):
        return model
    hint = "Give a product (RX 6800, RTX 3090, Arc 140V), a target (gfx1030, sm_86) or a compute capability (8.6)."
    shown = repr(text[:60])
    if matches := _matches(text):
        choices = in_words([f"{model.name} ({model.target})" for model in matches[:5]], "or")
        raise InputError(f"{shown} names GPUs of several kinds", hint=f"Do you mean {choices}?")
    if _is_generic(text):
        hint = "Give the GPU's line from `lspci -nn`, or the processor that it is part of."
        raise InputError(f"{shown} does not say which GPU it is, and many go by that name", hint=hint)
    if near := _near_names(text):
        choices = in_words(near, "or")
        hint = f"Did you mean {choices}? For a GPU that the catalog lacks, give its target: gfx1030, sm_86."
    raise InputError(f"{shown} is not a GPU that gpuup knows", hint=hint)


def is_unserved(text: str) -> bool:
    """Return whether the text names only graphics that their maker's compute builds leave out."""
    patterns = filter(None, (vendor.unserved_pattern for vendor in vendors()))
    is_named = any(re.search(pattern, text[:_LONGEST_NAME].lower()) for pattern in patterns)
    return is_named and not _is_generic(text) and not _matches(text)


def _is_generic(text: str) -> bool:
    """Return whether the text holds a maker or a brand and no more, as drivers name many integrated GPUs."""
    return len(text) <= _LONGEST_NAME and not _key(text) and bool(re.search(_any_of(_brands()), text.lower()))


def _matches(text: str) -> list[Model]:
    """Return the models that the most exact of the text's clues names: a target, a PCI id, or a name."""
    if len(text) > _LONGEST_NAME:
        return []
    text = text.strip().strip("'\"").lower()
    if target := _as_target(text):
        return [_of_target(target)]
    makers = [vendor for vendor in vendors() if vendor.brands and re.search(_any_of(vendor.brands), text)]
    makers = makers or list(vendors())
    if model := _by_pci_id(text, makers):
        return [model]
    allowed = [maker.name for maker in makers]
    models = _by_whole_name(text, allowed) or _by_name_within(text, allowed)
    memory = _MEMORY.search(_spaced(text))
    if models and memory:
        return [structs.replace(model, memory_bytes=int(memory[1]) << 30) for model in models]
    named = filter(None, map(_as_target, re.findall(r"\b(?:gfx|sm_)\w+", text)))
    return models or [_of_target(target) for target in named]


def _any_of(brands: Sequence[str]) -> str:
    """Return a pattern for the brands. A long one may be joined to the next word, as in "radeonvii"."""
    return "|".join(rf"\b{brand}" + (r"\b" if len(brand) < 4 else "") for brand in brands)


def _by_pci_id(text: str, makers: Sequence[VendorRecord]) -> Model | None:
    """Return the model of "1002:73bf:c3" or "[10de:2484] (rev a1)", or, with one maker, "Device 2684" or "[0xe20b]"."""
    revision = re.search(r"\(rev ([0-9a-f]{2})\)", text)
    for maker in makers:
        lead = rf"{maker.pci_id}:|ven_{maker.pci_id}&dev_" + (
            r"|device |(?<=\[)0x" if len(makers) == 1 or maker.name in text else ""
        )
        if found := re.search(rf"\b(?:{lead})([0-9a-f]{{4}})\b(?::([0-9a-f]{{2}})\b)?", text):
            return identify(maker.name, found[1], found[2] or (revision[1] if revision else None))
    return None


def _by_whole_name(text: str, allowed: Sequence[Vendor]) -> list[Model]:
    found = ([model for model in index.get(_key(text), []) if model.vendor in allowed] for index in _indexes())
    return next(filter(None, found), [])


def _by_name_within(text: str, allowed: Sequence[Vendor]) -> list[Model]:
    """Return the models of the longest run of words that is a known name, among whatever a tool or a shop adds.

    lspci prints a chip and then its products in brackets. A numbered chip decides, since products share names.
    """
    words = _noise().sub(" ", _MEMORY.sub(" ", _CHIP_VARIANT.sub(r"\1", _spaced(text)))).split()
    whole, _ = _indexes()
    ends = [end for end in range(1, len(words) + 1) if not _MODEL_SUFFIXES.intersection(words[end : end + 1])]
    keys = ("".join(words[start:end]) for end in ends for start in range(end))
    # A number alone could be a clock rate or a processor's.
    named = {
        key: [model for model in whole.get(key, []) if model.vendor in allowed] for key in keys if not key.isdecimal()
    }
    known = {key: models for key, models in named.items() if models}
    longest = [models for key, models in known.items() if not any(key in other and key != other for other in known)]
    models = sorted((model for models in longest for model in models), key=lambda model: not model.is_product)
    products = [model for model in models if model.is_product]
    numbered = {model.target for model in models if not model.is_product and model.name[-1].isdecimal()}
    if "[" in text:
        models = [model for model in models if model.target in numbered] or products or models
    # A laptop's description names its integrated graphics too.
    return [model for model in models if not model.integrated] or models


def _as_target(text: str) -> str | None:
    """A target that the catalog lacks passes only if it is newer than all of its vendor's, or of a known line."""
    if found := re.fullmatch(r"(?:(?:sm|cc|compute(?: capability)?)[_ -]?)?([0-9]{1,2})\.([0-9])(?:a|f|\+ptx)?", text):
        name: str | None = f"sm_{int(found[1])}{found[2]}"
    elif found := re.fullmatch(r"(?:sm|cc|compute)[_ -]?([0-9]{2,3})[af]?", text):
        name = f"sm_{found[1]}"
    elif found := re.fullmatch(r"gfx[_ -]?([0-9a-f]{3,4})(?::(?:xnack|sramecc)[+-])*", text):
        name = f"gfx{found[1]}"
    else:
        name = parse_override(text) or text
    if name is None or (vendor := vendor_of(name)) is None:
        return None
    if target_info(name).known:
        return target_info(name).name
    known = [target_version(other) for other in targets() if vendor_of(other) == vendor]
    version, newest = target_version(name), max(known, default=())
    if not version or not newest:
        return name if any(chip.target == name for chip in chips(vendor)) else None
    is_next = newest < version and version[0] <= newest[0] + 3
    # Targets with a stepping leave gaps that later chips fill.
    return name if is_next or (version[0] >= newest[0] - 1 and len(version) == 3 and version < newest) else None


def _of_target(target: str) -> Model:
    vendor, info = vendor_of(target), target_info(target)
    assert vendor is not None
    own = [chip for chip in chips(vendor) if chip.target == target]
    return Model(
        vendor=vendor,
        name=f"{vendor_record(vendor).title} {info.family + ' ' if info.known else ''}GPU",
        target=target,
        integrated=info.integrated or (bool(own) and all(chip.integrated for chip in own)),
        architecture="aarch64" if own and all(chip.architecture == "aarch64" for chip in own) else "x86_64",
    )


def _brands() -> list[str]:
    return [brand for vendor in vendors() for brand in (vendor.name, *vendor.brands)]


@cache
def _noise() -> re.Pattern[str]:
    return re.compile(f"{_any_of(_brands())}|{_NOISE}")


def _spaced(text: str) -> str:
    return " " + re.sub(r"[^a-z0-9]+", " ", text.lower())


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _noise().sub(" ", _MEMORY.sub(" ", _spaced(name))))


def _all_names() -> Iterator[tuple[str, Model]]:
    for vendor in (record.name for record in vendors()):
        for chip in chips(vendor):
            yield from ((name, model_of(vendor, chip, name)) for name in chip.products)
            yield from ((name, model_of(vendor, chip)) for name in (chip.name, *chip.aliases))


@cache
def _indexes() -> tuple[dict[str, list[Model]], ...]:
    """By whole names, and by names without their series: "6800xt", "vega56"."""
    whole: dict[str, list[Model]] = {}
    short: dict[str, list[Model]] = {}
    for name, model in _all_names():
        key = _key(name)
        whole.setdefault(key, []).append(model)
        for shorter in dict.fromkeys((_SERIES.sub("", key), key.removeprefix("ai"))):
            short.setdefault(shorter, []).append(model)
    return whole, short


def _near_names(text: str) -> list[str]:
    from difflib import get_close_matches

    key = _key(text[:_LONGEST_NAME])
    if re.match(r"gfx|sm[0-9]|compute|[0-9]{1,2}\.[0-9]", text.strip().lower().replace("_", "")):
        return get_close_matches(f"sm_{key}" if key.isdigit() else key, targets(), n=3)
    names = {_key(name): name for name, _ in _all_names()}
    # With the right number and the wrong letters ("GTX 3090"), the number is what was meant.
    number = re.search(r"[0-9]{3,}", key)
    same_number = [known for known in names if number and number[0] in re.findall(r"[0-9]+", known)]
    close = get_close_matches(key, same_number, cutoff=0.4) or get_close_matches(key, names, cutoff=0.7)
    return list(dict.fromkeys(names[known] for known in close))
