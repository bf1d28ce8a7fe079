//! How far the pulls under way have come.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// One pull at one moment. Layers that the store had already are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pull {
    pub image: String,
    pub layers: usize,
    pub layers_stored: usize,
    pub bytes: u64,
    pub bytes_received: u64,
}

pub struct LayerProgress {
    digest: Digest,
    size: u64,
    received: AtomicU64,
    is_stored: AtomicBool,
}

impl LayerProgress {
    pub fn set_received(&self, bytes: u64) {
        self.received.store(bytes.min(self.size), Relaxed);
    }

    pub fn set_stored(&self) {
        self.set_received(self.size);
        self.is_stored.store(true, Relaxed);
    }
}

/// A layer that is on this host already arrives as it is read.
pub struct Counted<'a, R>(pub R, pub &'a LayerProgress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.set_received(self.1.received.load(Relaxed) + *length as u64))
    }
}

/// It is on the board until it is dropped.
pub struct ImageProgress {
    image: String,
    pub layers: Vec<Arc<LayerProgress>>,
}

#[derive(Default)]
pub struct Board(Mutex<Vec<Weak<ImageProgress>>>);

impl Board {
    /// A layer that another pull is getting too shows that one's progress.
    pub fn begin<'a>(&self, image: String, layers: impl Iterator<Item = (&'a Digest, u64)>) -> Arc<ImageProgress> {
        let mut pulls = self.live();
        let others: Vec<_> = pulls.iter().filter_map(Weak::upgrade).flat_map(|pull| pull.layers.clone()).collect();
        let layer = |(digest, size): (&Digest, u64)| {
            let new = || LayerProgress { digest: digest.clone(), size, received: 0.into(), is_stored: false.into() };
            others.iter().find(|other| other.digest == *digest).map_or_else(|| Arc::new(new()), Arc::clone)
        };
        let pull = Arc::new(ImageProgress { image, layers: layers.map(layer).collect() });
        pulls.push(Arc::downgrade(&pull));
        pull
    }

    pub fn pulls(&self) -> Vec<Pull> {
        let describe = |pull: Arc<ImageProgress>| Pull {
            image: pull.image.clone(),
            layers: pull.layers.len(),
            layers_stored: pull.layers.iter().filter(|layer| layer.is_stored.load(Relaxed)).count(),
            // Sizes are whatever a manifest claims.
            bytes: pull.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add),
            bytes_received: pull.layers.iter().map(|layer| layer.received.load(Relaxed)).fold(0, u64::saturating_add),
        };
        self.live().iter().filter_map(Weak::upgrade).map(describe).collect()
    }

    fn live(&self) -> MutexGuard<'_, Vec<Weak<ImageProgress>>> {
        let mut pulls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pulls.retain(|pull| pull.strong_count() > 0);
        pulls
    }
}
