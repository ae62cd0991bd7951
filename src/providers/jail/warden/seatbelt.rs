//! The jail on macOS: the helper under a Seatbelt profile. Paths are parameters, so none is ever read as a rule.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use super::walls::{Walls, kill_descendants};
use crate::providers::jail::layout::{Layout, Place};

pub const LAUNCHER: &str = "/usr/bin/sandbox-exec";

#[derive(Default)]
pub struct Seatbelt(Layout);

impl Walls for Seatbelt {
    fn arrange(&mut self, layout: Layout) -> io::Result<Vec<PathBuf>> {
        self.0 = layout;
        Ok(Vec::new())
    }

    fn helper(&self) -> io::Result<Command> {
        let (program, mut layout) = (std::env::current_exe()?.canonicalize()?, self.0.clone());
        layout.insert(program.clone(), Place::READ_ONLY);
        let (profile, parameters) = profile(&layout);
        let mut command = Command::new(LAUNCHER);
        command
            .args(parameters.iter().flat_map(|parameter| ["-D", parameter]))
            .args(["-p", &profile])
            .arg(program);
        Ok(command)
    }
}

impl Drop for Seatbelt {
    fn drop(&mut self) {
        kill_descendants();
    }
}

/// The profile, and its parameters as `NAME=PATH`.
fn profile(layout: &Layout) -> (String, Vec<String>) {
    let (mut profile, mut parameters) = (include_str!("../../../../assets/jail.sb").to_owned(), Vec::new());
    for (path, place) in layout.iter() {
        let rules = match place {
            Place::Host { writable: true } => {
                "(allow file-read* file-write* (subpath PATH))\n\
                 (allow network-bind (local unix-socket (subpath PATH)))\n\
                 (allow network-outbound (remote unix-socket (subpath PATH)))\n"
            }
            Place::Host { .. } => "(allow file-read* (subpath PATH))\n(deny file-write* (subpath PATH))\n",
            Place::Device => "(allow file-read* file-write-data file-ioctl (literal PATH))\n",
            Place::Hidden => "(deny file-read* file-write* (subpath PATH))\n",
            Place::Anchor => "(deny file-write-unlink (literal PATH))\n",
            _ => continue,
        };
        let name = format!("PATH_{}", parameters.len());
        profile += &rules.replace("PATH", &format!("(param \"{name}\")"));
        parameters.push(format!("{name}={}", path.display()));
    }
    (profile, parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_of_a_project() {
        let (mut layout, project) = (Layout::default(), "/Users/ada/my \"app\") (allow default");
        let places = [
            ("/usr".into(), Place::READ_ONLY),
            ("/dev/null".into(), Place::Device),
            ("/etc".into(), Place::Link("private/etc".into())),
            ("/Users/ada/.cargo/bin".into(), Place::READ_ONLY),
            (project.into(), Place::WRITABLE),
            (format!("{project}/.git/config").into(), Place::READ_ONLY),
            (format!("{project}/.git/hooks").into(), Place::READ_ONLY),
            (format!("{project}/hermes").into(), Place::Hidden),
        ];
        layout.extend(places);
        layout.anchor(format!("{project}/.git/config").as_ref());
        let (profile, parameters) = profile(&layout);
        assert!(!profile.contains("/Users") && !profile.contains("(allow default"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        insta::assert_snapshot!("profile", format!("{profile}\n{}", parameters.join("\n")));
    }
}
