"""What all vendors' kernel modules need: headers, a signature, no blacklist entry, and a reboot."""

from gpuup.catalog.systems import Offer
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendor_record
from gpuup.host.draft import Draft
from gpuup.host.offers import prepare_offer
from gpuup.host.repositories import add_extras
from gpuup.host.steps import RootCommand, UnblockModule


def install_newer_kernel(draft: Draft, newer: Offer, reason: str) -> None:
    assert draft.system is not None
    title = "Install a newer kernel beside this one"
    if newer.command:
        draft.steps.append(RootCommand(title=title, reason=reason, command=newer.command))
    else:
        prepare_offer(draft, newer)
        options = ("-t", f"{draft.system.codename}-backports") if newer.backports else ()
        draft.install(title, reason, newer.packages, *options, upgrades=True)
    if newer.caution:
        draft.say("warning", newer.caution)


def prepare_module_build(draft: Draft, what: str) -> None:
    assert draft.system is not None
    add_extras(draft)
    draft.install("Install the kernel's headers", f"{what} is compiled for each kernel.", draft.system.headers)
    warn_of_secure_boot(draft, what)


def warn_of_secure_boot(draft: Draft, what: str) -> None:
    secure = draft.host.secure_boot
    if secure is False or (secure is None and draft.snapshot.origin != "described"):
        return
    text = (
        f"{'Secure Boot is on, so' if secure else 'If Secure Boot is on,'} the kernel refuses {what} until its signing "
        "key is enrolled. Do that after installing, and confirm it on the machine's console as it reboots."
    )
    key = draft.system.signing_key if draft.system else ""
    draft.say("warning" if secure else "note", text, *([(*draft.sudo, "mokutil", "--import", key)] if key else []))


def unblock(draft: Draft, vendor: Vendor) -> bool:
    """Plan to lift what bars the vendor's module, and return whether anything does."""
    record = vendor_record(vendor)
    module = record.kernel_drivers[0]
    files = draft.facts.barred.get(module, ())
    for path in files:
        draft.steps.append(
            UnblockModule(
                title=f"Let {module} load",
                reason=f"{path} bars it.",
                module=module,
                path=path,
                then=draft.rebuild_initramfs,
            )
        )
        draft.needs("reboot")
    option = f"a blacklist option for {module}" if module in draft.host.blacklisted_modules and not files else None
    option = next((word for word in draft.host.kernel_options if word in record.barring_options), option)
    if option:
        text = f"The kernel's command line has {option}. Take it out in the boot loader's settings, and reboot."
        draft.say("error", text)
    return bool(files or option)


def await_reboot(draft: Draft, module: str) -> None:
    """For a driver that has all its parts, and is not running."""
    if draft.facts.changed_since_boot:
        draft.say("note", f"{module} is installed, and loads at the next boot.")
        draft.needs("reboot")
    else:
        text = (
            f"{module} is installed and did not take the GPU at boot. The doctor reads the kernel's log for the cause."
        )
        draft.say("error", text, draft.gpuup("doctor"))
