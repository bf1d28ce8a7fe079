//! Tells the linker how to lay the binary out.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/build.rs");
    println!("cargo::rerun-if-changed=src/layout.ld");
    println!("cargo::rerun-if-env-changed=MOLD_PATH");

    // Every container has a supervisor, which is this binary. Were it position-independent, each would spend most of a
    // megabyte of private memory, and much of its start-up, on relocations.
    println!("cargo::rustc-link-arg-bins=-no-pie");

    // The functions that daemons run go side by side. Cargo follows its own folder when a checkout moves, but not ours.
    if variable("PROFILE") == "release" && !names_a_linker() {
        let script = format!("{}/layout.ld", variable("OUT_DIR"));
        fs::write(&script, fs::read("src/layout.ld")?)?;
        println!("cargo::rustc-link-arg-bins=-T{script}");
    }
    Ok(())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// One of the builder's own choice, such as mold, may not read scripts.
fn names_a_linker() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    ["linker", "-fuse-ld", "-ld-path", "mold"].iter().any(|word| flags.contains(word))
        || ["RUSTC_LINKER", "MOLD_PATH"].iter().any(|name| !variable(name).is_empty())
}
