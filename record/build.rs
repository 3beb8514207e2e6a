//! Builds the heap shim, a shared library that `heap::install` embeds.

use std::env;
use std::path::Path;

const SOURCES: [&str; 8] =
    ["blocks.c", "channel.c", "malloc.c", "mmap.c", "new.c", "sampler.c", "stack.c", "start.c"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=shim");
    let library = Path::new(&env::var("OUT_DIR")?).join("shim.so");
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || !["x86_64", "aarch64"].contains(&&architecture[..]) {
        // `precord --heap` takes an empty shim to mean that the machine is not supported.
        return Ok(std::fs::write(library, "")?);
    }

    let compiler = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .inherit_rustflags(false)
        .flag_if_supported("-mno-outline-atomics")
        .try_get_compiler()?;
    let mut command = std::process::Command::new(compiler.path());
    // The shim is a shared library even where the programs are static.
    command.args(compiler.args().iter().filter(|argument| *argument != "-static"));
    command.args(["-std=gnu11", "-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden"]);
    // The compiler must not replace our code with calls of malloc's relatives, or of checking functions.
    command.args(["-fno-builtin", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]);
    // The recorder unwinds through the shim by its tables, and a sanitizer by its frame pointers.
    command.args(["-fasynchronous-unwind-tables", "-fno-omit-frame-pointer"]);
    // Without libc, the shim asks for no version of any symbol. It then loads with an older glibc, or with musl.
    command.args(["-nostdlib", "-Wl,-z,now,-z,noexecstack,--build-id,--eh-frame-hdr"]);
    if env::var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        // Before glibc 2.34, dlsym was in this library.
        command.args(["-Wl,--no-as-needed", "-l:libdl.so.2"]);
    }
    command.args(SOURCES.map(|source| Path::new("shim").join(source))).arg("-o").arg(library);
    if command.status()?.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}
