//! Lets one more user pass through a sandbox, on the way to their own inside it.
//!
//! It takes an entry in the folder's POSIX access list: a mode could only open the sandbox to everybody.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};

use xattr::FileExt;

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: [u8; 4] = 2_u32.to_le_bytes();
const SEARCH: u16 = 1;

/// The kinds of entry, which the kernel wants in this order.
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;

/// The list is read and then written, and the tasks of a group are launched at once.
static EDITING: Mutex<()> = Mutex::new(());

/// On a filesystem without access lists nothing changes, and the user has only relative paths.
pub fn grant(folder: &File, uid: u32) -> io::Result<()> {
    let _editing = EDITING.lock().unwrap_or_else(PoisonError::into_inner);
    let metadata = folder.metadata()?;
    if uid == 0 || uid == metadata.uid() {
        return Ok(());
    }
    let granted = folder.get_xattr(ATTRIBUTE).and_then(|list| {
        folder.set_xattr(ATTRIBUTE, &with_passage(list.as_deref().unwrap_or_default(), metadata.mode(), uid))
    });
    granted.or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) })
}

fn with_passage(list: &[u8], mode: u32, uid: u32) -> Vec<u8> {
    let from_mode = [(OWNER, 6), (GROUP, 3), (MASK, 3), (OTHERS, 0)];
    let mut entries = BTreeMap::from(from_mode.map(|(kind, shift)| ((kind, NO_ID), (mode >> shift & 0o7) as u16)));
    for [k0, k1, r0, r1, id @ ..] in list.get(VERSION.len()..).unwrap_or_default().as_chunks::<8>().0 {
        entries.insert((u16::from_le_bytes([*k0, *k1]), u32::from_le_bytes(*id)), u16::from_le_bytes([*r0, *r1]));
    }
    [(USER, uid), (MASK, NO_ID)].into_iter().for_each(|whose| *entries.entry(whose).or_default() |= SEARCH);
    let encode = |((kind, id), rights): ((u16, u32), u16)| {
        [&kind.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    VERSION.into_iter().chain(entries.into_iter().flat_map(encode)).collect()
}
