//! The binary's memory allocator: mimalloc, for speed, except in supervisors.
//!
//! mimalloc gives each size of block a page of its own, which would be most of what a supervisor costs.

#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use mimalloc::MiMalloc;

unsafe extern "C" {
    /// `argv[0]`, which the C library has before anything is allocated.
    static program_invocation_name: *const c_char;
}

static IS_SUPERVISOR: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: it is a string from the start, and nothing here changes it.
    unsafe { CStr::from_ptr(program_invocation_name) }.to_bytes() == containerizer::supervisor::NAME.as_bytes()
});

pub struct Heap;

// SAFETY: every call in a process goes to the same allocator, with the caller's promises.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if *IS_SUPERVISOR { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { if *IS_SUPERVISOR { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            if *IS_SUPERVISOR { System.realloc(block, layout, size) } else { MiMalloc.realloc(block, layout, size) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if *IS_SUPERVISOR { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }
}
