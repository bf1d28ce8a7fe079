//! Links the binary at a fixed address.
//!
//! Every container has a supervisor, which is this binary. Were it position-independent, each would spend most of a
//! megabyte of private memory, and much of its start-up, on relocations.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
