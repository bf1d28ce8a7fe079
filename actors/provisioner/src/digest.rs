//! The names that content has by its hash.

use std::fmt;
use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

use crate::PullError;

/// `sha256:` or `sha512:`, and the right number of hexadecimal digits. So it is safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':') {
            Some((name, hex))
                if matches!((name, hex.len()), ("sha256", 64) | ("sha512", 128))
                    && hex.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) =>
            {
                Ok(Self(text))
            }
            _ => Err("a digest is sha256: or sha512: and its hexadecimal digits"),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_hash(ring::digest::digest(&SHA256, bytes))
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    pub fn verify(&self, bytes: &[u8]) -> Result<(), PullError> {
        self.expect(Self::from_hash(ring::digest::digest(self.algorithm(), bytes)))
    }

    pub fn expect(&self, found: Self) -> Result<(), PullError> {
        if *self == found { Ok(()) } else { Err(PullError::Damaged { expected: self.clone(), found }) }
    }

    /// Hashes what is read, with this digest's algorithm.
    pub fn hashing<R>(&self, source: R) -> Hashing<R> {
        Hashing { source, context: Context::new(self.algorithm()) }
    }

    fn algorithm(&self) -> &'static Algorithm {
        if self.0.starts_with("sha512") { &SHA512 } else { &SHA256 }
    }

    fn from_hash(hash: ring::digest::Digest) -> Self {
        let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Self(format!("sha{}:{hex}", hash.as_ref().len() * 8))
    }
}

pub struct Hashing<R> {
    source: R,
    context: Context,
}

impl<R: Read> Hashing<R> {
    pub fn sha256(source: R) -> Self {
        Self { source, context: Context::new(&SHA256) }
    }

    /// Reads whatever is left, and returns the digest of it all.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Digest::from_hash(self.context.finish()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|length| self.context.update(&buffer[..*length]))
    }
}
