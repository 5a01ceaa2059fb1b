//! The virtio-9p device: messages out, and replies back, for many lanes at once.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aarch64_rt::Stack;
use spin::mutex::SpinMutex;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceStatus, DeviceType, Transport};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use super::{VIRTIO_SLOTS, until};

const SLOT_COUNT: usize = 32;
const SLOT_BYTES: usize = 0x200;
/// A call takes at most three descriptors, and four cores have seventeen lanes.
const DESCRIPTOR_COUNT: usize = 64;
const FEATURE_VERSION_1: u64 = 1 << 32;
const QUEUE_PAGES: usize = 2;

static mut QUEUE_MEMORY: Stack<QUEUE_PAGES> = Stack::new();
static USED_PAGES: AtomicUsize = AtomicUsize::new(0);

struct Memory;

// SAFETY: Each page is handed out once, zeroed, and the device sees all memory coherently.
unsafe impl Hal for Memory {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let first = USED_PAGES.fetch_add(pages, Relaxed);
        assert!(first + pages <= QUEUE_PAGES);
        let start = (&raw mut QUEUE_MEMORY).cast::<u8>().wrapping_add(first * PAGE_SIZE);
        (start as PhysAddr, NonNull::new(start).expect("a static has an address"))
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as *mut u8).expect("no device is at address zero")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.addr().get() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

pub(super) struct Device(SpinMutex<(MmioTransport<'static>, VirtQueue<Memory, DESCRIPTOR_COUNT>)>);

impl Device {
    /// Finds the device, and starts it. This may be called only once.
    pub(super) fn find() -> Self {
        let probe = |slot| {
            let registers = NonNull::new((VIRTIO_SLOTS + slot * SLOT_BYTES) as *mut _)?;
            // SAFETY: The machine has these slots, and nothing else uses them.
            unsafe { MmioTransport::new(registers, SLOT_BYTES) }.ok()
        };
        let mut transport = (0..SLOT_COUNT)
            .filter_map(probe)
            .find(|found| found.device_type() == DeviceType::_9P)
            .expect("the machine has no virtio-9p device");
        let status = DeviceStatus::ACKNOWLEDGE | DeviceStatus::DRIVER;
        transport.set_status(DeviceStatus::empty());
        transport.set_status(status);
        let offered = transport.read_device_features();
        assert!(offered & FEATURE_VERSION_1 != 0, "the virtio-9p device is a legacy one");
        transport.write_driver_features(FEATURE_VERSION_1);
        transport.set_status(status | DeviceStatus::FEATURES_OK);
        let has_agreed = transport.get_status().contains(DeviceStatus::FEATURES_OK);
        assert!(has_agreed, "the virtio-9p device refuses the driver's features");
        let mut queue = VirtQueue::new(&mut transport, 0, false, false).expect("9p has a queue");
        queue.set_dev_notify(false);
        transport.finish_init();
        Self(SpinMutex::new((transport, queue)))
    }

    /// Has the device read `inputs` and fill `outputs`. None may be empty.
    ///
    /// # Safety
    /// Once it has been polled, the future must be polled to its end.
    pub(super) async unsafe fn call<'a>(
        &self,
        inputs: &'a [&'a [u8]],
        outputs: &'a mut [&'a mut [u8]],
    ) {
        let token = {
            let (transport, queue) = &mut *self.0.lock();
            // SAFETY: The buffers are borrowed until they are popped, below.
            let token = unsafe { queue.add(inputs, outputs) }.expect("each lane has descriptors");
            if queue.should_notify() {
                transport.notify(0);
            }
            token
        };
        until(|| (self.0.lock().1.peek_used() == Some(token)).then_some(())).await;
        // SAFETY: These are the buffers that were added.
        unsafe { self.0.lock().1.pop_used(token, inputs, outputs) }.expect("it is the next reply");
    }
}
