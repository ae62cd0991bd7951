//! What every jail has, whoever calls: the system's files, devices, and folders of its own.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::survey::Survey;
use crate::helper::walk::expand;
use crate::providers::jail::layout::{Layout, Place};
use crate::providers::jail::lists::{LISTS, Words};

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// It holds for the life of the daemon.
pub static LAYOUT: LazyLock<Layout> = LazyLock::new(layout);

fn layout() -> Layout {
    let (mut layout, mut survey) = (Layout::default(), Survey::default());
    let matches = |list: &'static Words| list.iter().flat_map(|pattern| expand(Path::new(pattern)));
    for found in matches(&LISTS.system).filter_map(|path| survey.resolve(&path, &[])) {
        layout.extend(found.links.into_iter().map(|(link, text)| (link, Place::Link(text))));
        layout.insert(found.real, Place::READ_ONLY);
    }
    let within: Vec<PathBuf> = layout.keys().filter(|path| layout.around(path).is_some()).cloned().collect();
    layout.retain(|path, _| !within.contains(path));

    let is_readable = |path: &PathBuf| rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok();
    let secrets =
        matches(&LISTS.system_secrets).filter(is_readable).filter_map(|path| path.canonicalize().ok());
    let secrets: Vec<_> = secrets.filter(|path| layout.shows(path)).collect();
    layout.extend(secrets.into_iter().map(|path| (path, Place::Hidden)));
    layout
        .extend(matches(&LISTS.devices).filter(|path| !path.is_symlink()).map(|path| (path, Place::Device)));
    layout.extend(DEVICE_LINKS.map(|(link, text)| (link.into(), Place::Link(text.into()))));
    layout.extend([("/dev/pts".into(), Place::Terminals), ("/dev/shm".into(), Place::Memory)]);
    layout
}

pub fn runtime_folder() -> String {
    format!("/run/user/{}", rustix::process::geteuid().as_raw())
}

/// The folders that programs write in. `folder` has the sandbox's files, and `home` is as the caller spells it.
pub fn add_own_folders(layout: &mut Layout, folder: &Path, home: &Path) {
    let mut survey = Survey::default();
    let own = |name| Place::Own(folder.join(name));
    let runtime = PathBuf::from(runtime_folder());
    let places = [("/tmp".as_ref(), own("tmp")), ("/var/tmp".as_ref(), own("var-tmp")), (home, own("home"))];
    for (path, place) in
        places.into_iter().chain([("/run".as_ref(), Place::Memory), (&*runtime, Place::Memory)])
    {
        let (real, links) =
            survey.resolve(path, &[]).map_or((path.into(), Vec::new()), |it| (it.real, it.links));
        layout.extend(links.into_iter().map(|(link, text)| (link, Place::Link(text))));
        layout.insert(real, place);
    }
}
