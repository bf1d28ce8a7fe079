//! The binary's memory allocator: mimalloc, for speed, except in agents and supervisors.
//!
//! mimalloc gives each size of block a page of its own, on each thread. That would be most of what a supervisor costs,
//! and an agent has many threads that each do little.

#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;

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
        IS_FRUGAL.store(is_named || word(1) == Some(b"agent"), Relaxed);
    }
    choose
};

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
