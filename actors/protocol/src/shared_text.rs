//! Ids and names come off the wire in runs: the tasks of one agent, the acknowledgements of one framework.

use std::cell::Cell;
use std::thread::LocalKey;

use arcstr::ArcStr;
use serde::Deserializer;
use serde::de::{Error, Visitor};

/// The last text of one kind that this thread has read.
#[derive(Clone, Copy)]
pub struct Last(pub &'static LocalKey<Cell<ArcStr>>);

/// A [`Last`] of its own for each place where this is written.
macro_rules! last {
    () => {{
        thread_local!(static LAST: std::cell::Cell<arcstr::ArcStr> = const { std::cell::Cell::new(arcstr::ArcStr::new()) });
        $crate::shared_text::Last(&LAST)
    }};
}
pub(crate) use last;

impl Last {
    /// A text that is the same as the one before shares its memory.
    pub fn share(self, text: &str) -> ArcStr {
        self.0.with(|last| {
            let shared = Some(last.take()).filter(|last| last == text).unwrap_or_else(|| text.into());
            last.set(shared.clone());
            shared
        })
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(self, deserializer: D) -> Result<ArcStr, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Last {
    type Value = ArcStr;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<ArcStr, E> {
        Ok(self.share(text))
    }
}
