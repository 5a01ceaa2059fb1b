//! The memory that the host shares: a BAR of QEMU's `ivshmem` device on PCI.

use core::ptr::NonNull;

use gabion_accel::rings::Region;
use virtio_drivers::transport::pci::bus::{Cam, Command, MmioCam, PciRoot};

use super::{PCI_CONFIG, SHARED_PHYSICAL, SHARED_VIRTUAL};

const VENDOR_AND_DEVICE: (u16, u16) = (0x1af4, 0x1110);
const BAR: u8 = 2;

/// Finds the device, and gives its memory an address. Only one call may be made.
pub(super) fn find() -> &'static Region {
    // SAFETY: This is the machine's configuration space, and nothing else uses it.
    let mut bus = PciRoot::new(unsafe { MmioCam::new(PCI_CONFIG as *mut u8, Cam::Ecam) });
    let mut devices = bus.enumerate_bus(0);
    let (device, _) = devices
        .find(|(_, found)| (found.vendor_id, found.device_id) == VENDOR_AND_DEVICE)
        .expect("the machine has no ivshmem device");
    let size = bus.bar_info(device, BAR).ok().flatten().and_then(|bar| bar.memory_address_size());
    assert!(size.is_some_and(|(_, bytes)| bytes >= Region::BYTES as u64), "ivshmem is too small");
    bus.set_bar_64(device, BAR, SHARED_PHYSICAL as u64);
    bus.set_command(device, Command::MEMORY_SPACE);
    let start = NonNull::new(SHARED_VIRTUAL as *mut u8).expect("the address is not zero");
    // SAFETY: The page table maps the BAR there, and it is large enough.
    unsafe { Region::at(start) }
}
