//! The person's tools: the listed folders of the home, and what `PATH` and the project's venv lead to.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::settings::Copier;
use super::site::Site;
use super::stand_ins;
use super::survey::{Resolved, Survey};
use crate::config::Env;
use crate::ids::short_digest;
use crate::providers::jail::layout::{Layout, Place};
use crate::providers::jail::lists::{LISTS, Tool};
use crate::providers::jail::{beneath, warden};
use crate::state::is_repository;

/// Beside `bin`, these show that a folder is an installation.
const PARTS_OF_AN_INSTALLATION: [&str; 2] = ["lib", "libexec"];

/// Adds them to a layout.
pub struct Tools<'a> {
    pub site: &'a Site,
    pub env: &'a Env,
    pub copier: &'a Copier<'a>,
    pub survey: &'a mut Survey,
    pub layout: &'a mut Layout,
    /// False where the kernel makes none. A folder is then read-only.
    pub can_overlay: &'a dyn Fn(&Path) -> bool,
    /// Variables that would send a tool to a folder that it cannot write in.
    pub unusable: Vec<&'static str>,
}

impl Tools<'_> {
    pub fn add_listed(&mut self) -> io::Result<()> {
        for (tool, name) in
            LISTS.tools.iter().flat_map(|tool| tool.names.iter().map(move |name| (tool, name)))
        {
            let moved = tool.variable.as_ref().and_then(|variable| self.env.get(variable)).map(PathBuf::from);
            let path = moved.unwrap_or_else(|| self.site.locate(name, self.env));
            let found = self.find(&path).filter(|found| found.is_folder);
            let is_overlaid = found.as_ref().is_some_and(|found| (self.can_overlay)(&found.real));
            let is_plain = tool.secrets.iter().chain(tool.settings.iter()).next().is_none();
            match found {
                Some(found) if is_overlaid || (is_plain && !tool.is_cache) => {
                    self.add_whole(tool, name, found)?
                }
                _ if self.site.is_writable(&path) => {}
                found => {
                    self.unusable.extend(tool.variable.as_deref());
                    found
                        .filter(|_| !tool.is_cache)
                        .into_iter()
                        .for_each(|it| self.add_parts(tool, name, it));
                }
            }
        }
        Ok(())
    }

    fn add_whole(&mut self, tool: &Tool, name: &str, found: Resolved) -> io::Result<()> {
        let place = self.changeable(&found.real);
        if let Place::Overlay(layers) = &place {
            let middle = self.make_layers(layers, &found.real)?;
            let has_pattern = tool.secrets.iter().any(|name| name.contains('*'));
            let present = if has_pattern { self.survey.list(&found.real) } else { Vec::new() };
            let present = present.iter().filter_map(|(path, _)| path.file_name()?.to_str());
            let named = tool.secrets.iter().chain(tool.settings.iter()).filter(|name| !name.contains('*'));
            for name in named.chain(present.filter(|name| tool.secrets.covers(name))) {
                match tool
                    .settings
                    .covers(name)
                    .then(|| self.copier.read(self.survey, &found.real.join(name)))
                    .flatten()
                {
                    Some(starred) => beneath::write(&middle, name.as_ref(), &starred.text)?,
                    None => warden::white_out(&middle, name)?,
                }
            }
        }
        self.copier.link(name.as_ref(), &found.real);
        self.show(found, place);
        Ok(())
    }

    /// The jail's home gets a folder of that name, with all in it but the secrets.
    fn add_parts(&mut self, tool: &Tool, name: &str, found: Resolved) {
        for (path, _) in self.survey.list(&found.real) {
            let Some(part) = path.file_name().and_then(|part| part.to_str()) else { continue };
            let in_home = Path::new(name).join(part);
            if tool.settings.covers(part) {
                self.add_settings(&path, &in_home);
            } else if !tool.secrets.covers(part)
                // Locks and databases, which the tool must be able to make anew.
                && !part.starts_with('.')
                && let Some(part) = self.find(&path)
            {
                self.copier.link(&in_home, &part.real);
                self.show(part, Place::READ_ONLY);
            }
        }
    }

    /// `folders` are those of the callers' `PATH`s.
    pub fn add_programs(&mut self, folders: &BTreeSet<PathBuf>) -> io::Result<()> {
        // Under WSL these are the drives of Windows, which are slow to look at.
        let is_drive =
            |path: &Path| path.starts_with("/mnt") && path.iter().nth(2).is_some_and(|it| it.len() == 1);
        for folder in folders.iter().filter(|folder| !is_drive(folder)) {
            let Some(found) = self.find(folder).filter(|found| found.is_folder) else { continue };
            let (real, root) = (found.real.clone(), self.installation(&found.real));
            let gathers_links =
                real == Path::new("/usr/local/bin") || (root.is_none() && !real.starts_with("/usr"));
            let root = root.filter(|_| !self.layout.shows(&real));
            self.add_program(Resolved { real: root.unwrap_or(found.real), ..found })?;
            for (link, kind) in if gathers_links { self.survey.list(&real) } else { Vec::new() } {
                // Most are in sight already, and need not be looked at before each run.
                if kind.is_symlink() && link.canonicalize().is_ok_and(|real| !self.layout.shows(&real)) {
                    self.add_linked_program(&link)?;
                }
            }
        }
        Ok(())
    }

    fn add_linked_program(&mut self, link: &Path) -> io::Result<()> {
        let Some(found) = self.find(link).filter(|found| !found.is_folder) else { return Ok(()) };
        if self.survey.look(&found.real).is_none_or(|status| status.mode() & 0o111 == 0) {
            return Ok(());
        }
        let root = found.real.parent().and_then(|folder| self.installation(folder));
        self.add_program(Resolved { is_folder: root.is_some(), real: root.unwrap_or(found.real), ..found })
    }

    /// A command can point the venv's `python` anywhere, so only a folder that is a Python is taken.
    pub fn add_interpreter(&mut self) -> io::Result<()> {
        let venvs =
            self.site.project.iter().flat_map(|project| [".venv", "venv"].map(|name| project.join(name)));
        for venv in venvs {
            if self.survey.resolve(&venv, &self.site.writable).is_none() {
                continue;
            }
            let Some(python) = self.survey.resolve(&venv.join("bin/python"), &[]) else { continue };
            let Some(root) = python.real.parent().and_then(|folder| self.installation(folder)) else {
                continue;
            };
            let is_library = |path: &PathBuf| path.join("os.py").is_file();
            if self.may_show(&root)
                && crate::helper::walk::expand(&root.join("lib/python3*")).iter().any(is_library)
            {
                let links =
                    python.links.into_iter().filter(|(link, _)| !self.site.is_writable(link)).collect();
                self.add_program(Resolved { real: root, is_folder: true, links })?;
            }
        }
        Ok(())
    }

    pub fn add_settings(&mut self, path: &Path, in_home: &Path) {
        self.layout.extend(
            self.copier.copy(self.survey, path, in_home).map(|original| (original, Place::READ_ONLY)),
        );
    }

    /// For a file or folder that the settings name.
    pub fn add_read_only(&mut self, path: &Path) {
        if let Some(found) = self.find(path) {
            self.show(found, Place::READ_ONLY);
        }
    }

    fn add_program(&mut self, found: Resolved) -> io::Result<()> {
        let is_own = found.is_folder && found.real.starts_with(&self.site.home);
        let place = if is_own { self.changeable(&found.real) } else { Place::READ_ONLY };
        // That would uncover what a listed folder hides.
        let is_listed =
            |path: &Path| LISTS.tools.iter().flat_map(|tool| tool.names.iter()).any(|it| path.ends_with(it));
        if self.layout.shows(&found.real) || is_listed(&found.real) {
            self.add_links(found.links);
            return Ok(());
        }
        if let Place::Overlay(layers) = &place {
            self.make_layers(layers, &found.real)?;
        }
        self.show(found, place);
        Ok(())
    }

    /// Gives the layer that lies between the host's files and the sandbox's changes.
    fn make_layers(&self, layers: &Path, lower: &Path) -> io::Result<File> {
        let [upper, middle] = ["upper", "middle"].map(|name| layers.join(name));
        if !middle.exists() {
            fs::create_dir_all(&middle)?;
            // What commands put there before the host had this folder.
            stand_ins::remove(&self.site.folder, self.layout, |path| path.starts_with(lower));
            if let Ok(name) = lower.strip_prefix(&self.site.home) {
                let _ = File::open(self.site.folder.join("home"))
                    .and_then(|home| beneath::move_out(home, name, &upper));
            }
        }
        fs::create_dir_all(upper).and_then(|()| File::open(middle))
    }

    /// The folder that `programs` is the `bin` of, unless that is in a project or holds much else.
    fn installation(&self, programs: &Path) -> Option<PathBuf> {
        let root = programs.parent().filter(|_| programs.ends_with("bin") || programs.ends_with("sbin"))?;
        let is_in_project =
            root.ancestors().take_while(|folder| !self.site.is_common(folder)).any(is_repository);
        let has = |name: &str| root.join(name).exists();
        (PARTS_OF_AN_INSTALLATION.into_iter().any(has)
            && (!is_in_project || has("pyvenv.cfg"))
            && !self.site.is_common(root))
        .then(|| root.into())
    }

    fn changeable(&self, folder: &Path) -> Place {
        let layers =
            self.site.folder.join("tools").join(short_digest(&[folder.as_os_str().as_encoded_bytes()]));
        if (self.can_overlay)(folder) { Place::Overlay(layers) } else { Place::READ_ONLY }
    }

    fn find(&mut self, path: &Path) -> Option<Resolved> {
        self.survey.resolve(path, &self.site.writable).filter(|found| self.may_show(&found.real))
    }

    fn may_show(&self, path: &Path) -> bool {
        let is_kernels = ["/proc", "/dev"].iter().any(|folder| path.starts_with(folder));
        !(self.site.is_common(path)
            || self.site.is_private(path)
            || self.site.is_writable(path)
            || is_kernels)
    }

    fn show(&mut self, found: Resolved, place: Place) {
        self.add_links(found.links);
        if matches!(place, Place::Overlay(_)) || !self.layout.shows(&found.real) {
            self.layout.insert(found.real, place);
        }
    }

    /// A `~/.cache` that is a link on the host is still a folder to write in.
    fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>) {
        for (link, text) in links.into_iter().filter(|(link, _)| !self.site.is_common(link)) {
            self.layout.entry(link).or_insert(Place::Link(text));
        }
    }
}
