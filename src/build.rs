//! Tells the linker how to lay the binary out.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rerun-if-changed=src/layout.ld");

    // Every container has a supervisor, which is this binary. Were it position-independent, each would spend most of a
    // megabyte of private memory, and much of its start-up, on relocations.
    println!("cargo::rustc-link-arg-bins=-no-pie");

    // The functions that daemons run go side by side. A linker of the builder's own choice, such as mold, may not read scripts.
    let variable = |name| env::var(name).unwrap_or_default();
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let has_own_linker =
        !variable("RUSTC_LINKER").is_empty() || flags.contains("-fuse-ld") || flags.contains("-ld-path");
    if variable("PROFILE") == "release" && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/src/layout.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
