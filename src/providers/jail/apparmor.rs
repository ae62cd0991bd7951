//! Ubuntu gives a program capabilities in a user namespace only if an AppArmor profile says so. Ours names a copy that
//! only root can replace, and that does nothing but build jails.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::failure::{OrFail, Result, bail, failed_to};
use crate::state::write_atomically;
use crate::text::quote;

const COPY: &str = "/usr/local/libexec/hermes-sandbox-jail";
const PROFILE: &str = "/etc/apparmor.d/hermes-sandbox-jail";
const SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
/// Ubuntu's own, which takes the capabilities away.
const RESTRICTION: &str = "/etc/apparmor.d/unprivileged_userns";

fn profile() -> String {
    format!(
        "# Written by `hermes-sandbox allow-jail`. `--remove` takes it away.\nabi <abi/4.0>,\n\n\
         profile hermes-sandbox-jail {COPY} flags=(unconfined) {{\n  userns,\n}}\n"
    )
}

pub(super) fn is_in_the_way() -> bool {
    fs::read_to_string(SWITCH)
        .map_or_else(|_| Path::new(RESTRICTION).exists(), |setting| setting.trim() == "1")
}

/// With its whole path, which sudo would not find.
pub(super) fn step() -> String {
    let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    format!("sudo {} allow-jail", quote(program.trim_end_matches(" (deleted)")))
}

pub(super) fn installed_copy() -> Option<&'static Path> {
    Some(Path::new(COPY)).filter(|copy| copy.exists())
}

pub(super) fn is_installed_copy() -> bool {
    std::env::current_exe()
        .is_ok_and(|program| program.to_string_lossy().trim_end_matches(" (deleted)") == COPY)
}

/// A command that the copy ran on the host would have its exception too.
pub(super) fn refuse_other_use() {
    if is_installed_copy() {
        eprintln!("{COPY} only builds jails. Run hermes-sandbox.");
        std::process::exit(125);
    }
}

/// What [`install`] does, for a person to read first.
pub fn plan() -> String {
    format!("It would copy this program to {COPY}, and write and load {PROFILE}:\n\n{}", profile())
}

/// Gives what to tell the person.
pub fn install() -> Result<String> {
    require_root("")?;
    let (own, copy) = (Path::new("/proc/self/exe"), Path::new(COPY));
    let program = fs::read(own).map_err(failed_to("read", own))?;
    if let Some(folder) = copy.parent().filter(|folder| !folder.exists()) {
        let made = fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o755)));
        made.map_err(failed_to("create", folder))?;
    }
    write_atomically(PROFILE.as_ref(), profile().as_bytes(), 0o644)?;
    load("--replace").inspect_err(|_| _ = fs::remove_file(PROFILE))?;
    write_atomically(copy, &program, 0o755)?;
    Ok(format!("The jail may now use user namespaces, through {COPY}. Run this again after an upgrade."))
}

pub fn remove() -> Result<String> {
    require_root(" --remove")?;
    let unloaded = if Path::new(PROFILE).exists() { load("--remove") } else { Ok(()) };
    let files = [COPY, PROFILE].map(Path::new);
    files
        .iter()
        .filter(|file| file.exists())
        .try_for_each(|file| fs::remove_file(file).map_err(failed_to("remove", file)))?;
    unloaded.map(|()| format!("{COPY} and {PROFILE} are gone."))
}

fn require_root(flags: &str) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        bail!("This takes root. Run `{}{flags}`, or see what it does with --dry-run.", step());
    }
    Ok(())
}

fn load(manner: &str) -> Result<()> {
    let output = Command::new("apparmor_parser").args([manner, PROFILE]).output();
    let output = output.or_fail("run apparmor_parser. This step is only for a system with AppArmor")?;
    if !output.status.success() {
        bail!("AppArmor did not take {PROFILE}: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(())
}
