"""The GPUs of known vendors on the PCI bus, whether or not a driver has them."""

import re

from msgspec import Struct

from gpuup.catalog.gpus import Model, identify
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendor_record, vendors
from gpuup.survey.machine.facts import Gpu, PcieLink
from gpuup.survey.machine.tree import Tree

DEVICES = "/sys/bus/pci/devices"
_GPU_CLASSES = ("0x03", "0x12")  # displays, and the accelerators that MI300 and later declare themselves to be
PCIE_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_ID_LISTS = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")
_LIBDRM_FOLDERS = ("/opt/amdgpu/share/libdrm", "/usr/share/libdrm")


class PciCard(Struct, frozen=True, kw_only=True):
    vendor: Vendor
    device: str  # "73bf"
    address: str | None = None
    revision: str | None = None
    driver: str | None = None

    @property
    def pci_id(self) -> str:
        return f"{vendor_record(self.vendor).pci_id}:{self.device}"

    @property
    def folder(self) -> str:
        return f"{DEVICES}/{self.address}"


def read_cards(tree: Tree) -> list[PciCard]:
    by_id = {f"0x{vendor.pci_id}": vendor.name for vendor in vendors()}
    cards = []
    for address in tree.names(DEVICES):
        folder = f"{DEVICES}/{address}"
        vendor = by_id.get(tree.text(f"{folder}/vendor").lower())
        if vendor and tree.text(f"{folder}/class").startswith(_GPU_CLASSES):
            revision = tree.number(f"{folder}/revision")
            cards.append(
                PciCard(
                    vendor=vendor,
                    address=address,
                    device=f"{tree.number(f'{folder}/device') or 0:04x}",
                    revision=None if revision is None else f"{revision:02x}",
                    driver=tree.link_name(f"{folder}/driver") or tree.fields(f"{folder}/uevent", "=").get("DRIVER"),
                )
            )
    return cards


def recognise(tree: Tree, card: PciCard) -> tuple[str, Model | None]:
    """Its name, from the catalog or else the system's own lists, and what the catalog knows of it."""
    model = identify(card.vendor, card.device, card.revision)
    if model and model.is_product:
        return model.name, model
    name = _vendors_own_name(tree, card) or _listed_name(tree, card)
    if name and not model:
        from gpuup.catalog.gpu_names import find_model

        model = find_model(name)
    return name or (model.name if model else f"{vendor_record(card.vendor).title} GPU {card.pci_id}"), model


def bare_gpu(tree: Tree, card: PciCard, index: int) -> Gpu:
    """A card that no compute driver tells us about."""
    name, model = recognise(tree, card)
    if model is None:
        tree.note(f"gpus[{index}].target", "unknown", f"the catalog lacks {card.pci_id}, and no driver names it")
    return Gpu(
        index=index,
        vendor=card.vendor,
        name=name,
        target=model.target if model else None,
        integrated=bool(model and model.integrated),
        pci_address=card.address,
        pci_id=card.pci_id,
        driver=card.driver,
        pcie=read_link(tree, card),
    )


def read_link(tree: Tree, card: PciCard) -> PcieLink | None:
    """The narrowest link on the way to the CPU: Vega and later sit behind a bridge of their own, always at x16."""
    parts = tree.resolve(card.folder).split("/")
    folders = ["/".join(parts[: end + 1]) for end, part in enumerate(parts) if re.fullmatch(r"\w+:\w\w:\w\w\.\d", part)]

    def least(name: str, places: list[str]) -> float | None:
        found = (re.match(r"[0-9]{1,3}(\.[0-9])?", tree.text(f"{place}/{name}")) for place in places)
        return min((value for match in found if match and 0 < (value := float(match[0])) < 255), default=None)

    link = PcieLink(
        generation=PCIE_GENERATIONS.get(least("current_link_speed", folders) or 0),
        width=int(least("current_link_width", folders) or 0) or None,
        max_generation=PCIE_GENERATIONS.get(least("max_link_speed", folders) or 0),
        max_width=int(least("max_link_width", folders[-1:]) or 0) or None,
    )
    return None if link == PcieLink() else link


def _vendors_own_name(tree: Tree, card: PciCard) -> str | None:
    lists = (
        f"{folder}/{driver}.ids" for folder in _LIBDRM_FOLDERS for driver in vendor_record(card.vendor).kernel_drivers
    )
    row = re.compile(rf"^{card.device},\s*{card.revision},\s*(.+)$", re.IGNORECASE | re.MULTILINE)
    matches = (row.search(tree.text(path)) for path in lists if card.revision)
    # Many integrated GPUs are listed only as "AMD Radeon Graphics".
    return next((match[1] for match in matches if match and match[1] != "AMD Radeon Graphics"), None)


def _listed_name(tree: Tree, card: PciCard) -> str | None:
    listing = next(filter(None, map(tree.data, _ID_LISTS)), b"")
    start = listing.find(f"\n{vendor_record(card.vendor).pci_id}  ".encode())
    end = re.compile(rb"\n[0-9a-f]{4}  |\Z").search(listing, start + 1)
    at = listing.find(f"\n\t{card.device}  ".encode(), start, end.start()) if start >= 0 and end else -1
    if at < 0:
        return None
    name = listing[at + 8 : at + 200].partition(b"\n")[0].decode(errors="replace").strip()
    return f"{vendor_record(card.vendor).title} {name}"
