//! Images that a test derives from the rigs' own recipe, with programs of this machine.

use std::path::PathBuf;

use crate::support::{Finished, Scratch};

/// A root file system with bash and `programs`, after `script` has run in its folder.
pub fn root_with(scratch: &Scratch, programs: &str, script: &str) -> PathBuf {
    let (recipe, root) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rigs/images.sh"), scratch.root().join("image"));
    let script = format!(
        "umask 022; PATH=/usr/bin:/usr/sbin; . \"$0\"; rig_bash_root \"$1\"; rig_copy_programs \"$1\" /usr/bin/env {programs}; cd \"$1\"\n{script}"
    );
    Finished::of(scratch.program("bash").args(["-ec", &script, recipe]).arg(&root)).success();
    root
}

/// The scratch user's `docker_image`. It is removed with its sandboxes when this is dropped.
pub struct Image {
    scratch: Scratch,
    pub name: String,
    pub ids: Vec<String>,
}

impl Image {
    /// `changes` are lines of a Dockerfile. What is under `home/app` belongs to the user 1001.
    pub fn new(scratch: &Scratch, programs: &str, script: &str, changes: &[&str]) -> Self {
        let name = format!("derived-{}", scratch.root().file_name().unwrap().display()).to_lowercase();
        scratch.env("TERMINAL_DOCKER_IMAGE", &name);
        let mut image = Self { scratch: scratch.clone(), name, ids: Vec::new() };
        image.build(programs, script, changes);
        image
    }

    pub fn build(&mut self, programs: &str, script: &str, changes: &[&str]) {
        let root = root_with(&self.scratch, programs, script);
        let packing = r#"tar -cf ../image.tar --owner 0 --group 0 --exclude ./home/app .
            [ ! -d home/app ] || tar -rf ../image.tar --owner 1001 --group 1001 ./home/app
            docker import "$@" ../image.tar "$0""#;
        let mut command = self.scratch.program("sh");
        command
            .args(["-ec", packing, &self.name])
            .args(changes.iter().map(|line| format!("--change={line}")));
        Finished::of(command.current_dir(root)).success();
        self.ids.push(super::docker(&self.scratch, &["image", "inspect", "--format", "{{.Id}}", &self.name]));
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = self.scratch.command(["sandboxes", "prune", "--all"]).output();
        let _ = self.scratch.program("docker").args(["rmi", "--force"]).args(&self.ids).output();
    }
}
