//! Builds the static helper for each Linux architecture that this toolchain can target, for the program to embed.
//! An architecture that gets none uses the shell fallback, so nothing here fails the build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// A folder of finished helpers, each named after its architecture. They must be built from these same sources.
const PREBUILT: &str = "HERMES_SANDBOX_HELPERS";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/helper\ncargo::rerun-if-env-changed={PREBUILT}");
    let build = digest(&read_all("src/helper".as_ref())?);
    println!("cargo::rustc-env=HELPER_BUILD={build}");

    // Every command starts this program, and relocating it would be a fifth of a warm `exec`.
    if variable("TARGET").ends_with("linux-gnu")
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }

    let out = PathBuf::from(variable("OUT_DIR"));
    let mut has_any = false;
    for architecture in ["x86_64", "aarch64"] {
        let prebuilt =
            env::var_os(PREBUILT).and_then(|folder| fs::read(Path::new(&folder).join(architecture)).ok());
        let targets = ["musl", "gnu"].map(|library| format!("{architecture}-unknown-linux-{library}"));
        let mut usable = targets.iter().filter(|target| can_target(target));
        let compiled = |target: &String| {
            compile(target, &out, &build)
                .inspect_err(|error| println!("cargo::warning=The helper for {target}: {error}"))
                .ok()
        };
        let helper = prebuilt.or_else(|| usable.find_map(compiled)).unwrap_or_default();
        println!("cargo::rustc-env=HELPER_DIGEST_{architecture}={}", digest(&helper));
        has_any |= !helper.is_empty();
        fs::write(out.join(architecture), helper)?;
    }
    if !has_any {
        println!(
            "cargo::warning=No static helper was built, so sandboxes will start a shell for each operation. Run \
             `rustup target add x86_64-unknown-linux-musl aarch64-unknown-linux-musl` and install again."
        );
    }
    Ok(())
}

/// A file, or all the files under a folder in order of path.
fn read_all(path: &Path) -> io::Result<Vec<u8>> {
    if !path.is_dir() {
        return fs::read(path);
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries.iter().map(|entry| read_all(entry)).collect::<io::Result<Vec<_>>>()?.concat())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// FNV-1a. It tells builds apart, and is no defence against a forged one.
fn digest(bytes: &[u8]) -> String {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// musl needs only its Rust library; glibc needs this machine's own linker and `libc.a`.
fn can_target(target: &str) -> bool {
    let library =
        Command::new(variable("RUSTC")).args(["--print", "target-libdir", "--target", target]).output();
    let is_installed =
        library.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir());
    is_installed && (target.ends_with("musl") || target == variable("HOST"))
}

fn compile(target: &str, out: &Path, build: &str) -> io::Result<Vec<u8>> {
    let (package, main) = (out.join("package"), fs::canonicalize("src/helper/main.rs")?);
    let manifest = fs::read_to_string("src/helper/manifest.toml")?;
    fs::create_dir_all(&package)?;
    fs::write(
        package.join("Cargo.toml"),
        format!("{manifest}\n[[bin]]\nname = \"helper\"\npath = {main:?}\n"),
    )?;
    // Cargo keeps the versions that it needs from this, and drops the rest.
    fs::write(package.join("Cargo.lock"), fs::read("Cargo.lock")?)?;

    // These also keep out the user's own flags, such as `target-cpu=native`.
    let flags = if target.ends_with("musl") { "-Clinker=rust-lld" } else { "-Ctarget-feature=+crt-static" };
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--release", "--target", target, "--manifest-path"]).arg(package.join("Cargo.toml"));
    cargo
        .arg("--target-dir")
        .arg(package.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", package.join("target"));
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("HELPER_BUILD", build);
    // An install without --locked may have downloaded other versions.
    let mut output = cargo.env("CARGO_NET_OFFLINE", "true").output()?;
    if !output.status.success() {
        output = cargo.env_remove("CARGO_NET_OFFLINE").output()?;
    }
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        return Err(io::Error::other(
            said.lines().find(|line| line.starts_with("error")).unwrap_or("it did not build"),
        ));
    }
    fs::read(package.join("target").join(target).join("release/helper"))
}
