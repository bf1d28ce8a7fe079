//! The binary's memory allocator: mimalloc, for speed, except in agents and supervisors.
//!
//! mimalloc gives each size of block a page of its own, on each thread. That would be most of what a supervisor costs,
//! and an agent has many threads that each do little.

#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::{Arena, ExternalMemory, MiMalloc, sys};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous};

/// Huge pages make a large master faster, and a small one megabytes larger. So only the heap beyond this has them.
const IN_SMALL_PAGES: usize = 128 << 20;

static IS_FRUGAL: AtomicBool = AtomicBool::new(false);

/// glibc calls it with the arguments of `main`, before anything of ours is allocated.
#[cfg(target_env = "gnu")]
#[used]
#[unsafe(link_section = ".init_array")]
static CHOOSE: extern "C" fn(std::ffi::c_int, *const *const std::ffi::c_char) = {
    extern "C" fn choose(count: std::ffi::c_int, words: *const *const std::ffi::c_char) {
        // SAFETY: there are `count` strings, and they last.
        let word =
            |at| (at < count).then(|| unsafe { std::ffi::CStr::from_ptr(*words.offset(at as isize)) }.to_bytes());
        let names = [containerizer::supervisor::NAME, "mesos-agent", "mesos-slave"];
        let is_named = word(0).is_some_and(|program| names.iter().any(|name| program.ends_with(name.as_bytes())));
        if is_named || word(1) == Some(b"agent") {
            IS_FRUGAL.store(true, Relaxed);
        } else {
            begin_in_small_pages();
        }
    }
    choose
};

/// mimalloc fills this arena before it reserves another.
fn begin_in_small_pages() -> Option<Arena> {
    let kind = ExternalMemory { exclusive: false, committed: false, zeroed: true, pinned: false, numa_node: None };
    // SAFETY: no other thread reads the option yet. The mapping is new, has room for an aligned arena, and is never
    // removed.
    unsafe {
        // With 1, less than a huge page can be given back.
        sys::mi_option_set(sys::mi_option_allow_thp, 1);
        let room = NonZero::new(IN_SMALL_PAGES + Arena::min_alignment())?;
        let mapping = mmap_anonymous(None, room, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE).ok()?;
        madvise(mapping, room.get(), MmapAdvise::MADV_NOHUGEPAGE).ok()?;
        let start = mapping.cast::<u8>();
        let start = start.add(start.align_offset(Arena::min_alignment()));
        Arena::from_external_memory(NonNull::slice_from_raw_parts(start, IN_SMALL_PAGES), kind)
    }
}

pub struct Heap;

// SAFETY: every call in a process goes to the same allocator, with the caller's promises.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if IS_FRUGAL.load(Relaxed) { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if IS_FRUGAL.load(Relaxed) { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            if IS_FRUGAL.load(Relaxed) {
                System.realloc(block, layout, size)
            } else {
                MiMalloc.realloc(block, layout, size)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if IS_FRUGAL.load(Relaxed) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }
}
