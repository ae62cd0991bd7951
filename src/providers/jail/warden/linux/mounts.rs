//! Brings the jail's mounts up to a layout. The warden takes each from a namespace that still has the host's, and puts
//! it in the jail's, where it rests. No link is followed in either, as a command may have made it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, fstat};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::thread::move_into_link_name_space;

use super::calls::restrict_mounts;
use crate::providers::jail::beneath;
use crate::providers::jail::layout::{Layout, Place};
use crate::providers::jail::warden::walls::during;

pub const EMPTY_FILE: &str = "/.hermes-sandbox/empty";

pub struct Mounts {
    host: File,
    jail: File,
    /// The jail's own is read-only. Mount points are made through this.
    writable_root: OwnedFd,
    mounted: BTreeMap<PathBuf, Mounted>,
    /// Each overlay needs a new one, which is of no use afterwards.
    work_folders: Vec<PathBuf>,
}

struct Mounted {
    place: Place,
    /// The device and inode of the host's file.
    source: Option<(u64, u64)>,
    overlay: Option<OwnedFd>,
}

impl Mounts {
    /// The warden is in `jail`, whose root is still writable.
    pub fn new(host: File, jail: File) -> io::Result<Self> {
        let root = open("/".as_ref())?;
        let writable_root = copy_of(&root)?;
        mount::mount_remount(
            "/",
            mount::MountFlags::BIND | mount::MountFlags::RDONLY | mount::MountFlags::NOSUID,
            "",
        )?;
        Ok(Self { host, jail, writable_root, mounted: BTreeMap::new(), work_folders: Vec::new() })
    }

    /// Gives the folders of which no overlay could be made.
    pub fn arrange(&mut self, layout: &Layout) -> io::Result<Vec<PathBuf>> {
        // An anchor does no harm, and its removal would take the mounts below it from a running command.
        let is_unwanted = |path: &PathBuf, old: &mut Mounted| {
            old.place != Place::Anchor && layout.get(path) != Some(&old.place)
        };
        let unwanted: Vec<_> = self.mounted.extract_if(.., is_unwanted).collect();
        unwanted.iter().rev().try_for_each(|(path, _)| unmount(path))?;
        let mut refused = Vec::new();
        for (path, place) in layout.iter() {
            let Err(error) = self.put(layout, path, place) else { continue };
            let is_gone = error.kind() == io::ErrorKind::NotFound && *place != Place::WRITABLE;
            // What only adds to the jail can be done without, where a command has put something in its way.
            let only_adds = *place != Place::WRITABLE && matches!(layout.around(path), Some(Place::Own(_)));
            match place {
                Place::Overlay(_) => refused.push(path.clone()),
                Place::Host { .. } | Place::Hidden | Place::Anchor if is_gone || only_adds => {}
                Place::Link(_) | Place::Device => {}
                _ => return Err(during(format_args!("mount {}", path.display()))(error)),
            }
        }
        self.refresh().map(|()| refused)
    }

    /// An overlay remembers its look-ups, and would miss what the host has since made or replaced.
    pub fn refresh(&self) -> io::Result<()> {
        let mut overlays = self.mounted.values().filter_map(|mounted| mounted.overlay.as_ref());
        overlays.try_for_each(mount::fsconfig_reconfigure).map_err(during("refresh the tools' folders"))
    }

    fn put(&mut self, layout: &Layout, path: &Path, place: &Place) -> io::Result<()> {
        let is_in_ours = !layout.around(path).is_some_and(Place::is_the_hosts);
        let root = if layout.around(path).is_none() {
            self.writable_root.try_clone()?
        } else {
            File::open("/")?.into()
        };
        let source = match place {
            Place::Link(text) => return if is_in_ours { beneath::link(root, path, text) } else { Ok(()) },
            Place::Own(folder) => Some(self.on_host(|| open(folder))?),
            place if place.is_the_hosts() => Some(self.on_host(|| open(path))?),
            _ => None,
        };
        let status = source.as_ref().map(fstat).transpose()?;
        let identity = status.map(|status| (status.st_dev, status.st_ino));
        match self.mounted.get(path) {
            Some(old) if (&old.place, old.source) == (place, identity) && is_mount(path) => return Ok(()),
            Some(old) if old.place != Place::Anchor => unmount(path)?,
            _ => {}
        }
        let is_folder = match (status, place) {
            (Some(status), _) => FileType::from_raw_mode(status.st_mode).is_dir(),
            (_, Place::Hidden) => path.is_dir(),
            _ => true,
        };
        if is_in_ours {
            make_mount_point(root, path, is_folder)?;
        }
        let target = open(path)?;
        let (tree, overlay) = self.make(place, source, &target, is_folder)?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        mount::move_mount(tree, "", target, "", flags)?;
        self.mounted.insert(path.into(), Mounted { place: place.clone(), source: identity, overlay });
        Ok(())
    }

    /// A mount that is attached nowhere yet, and an overlay's handle.
    fn make(
        &mut self,
        place: &Place,
        source: Option<OwnedFd>,
        target: &OwnedFd,
        is_folder: bool,
    ) -> io::Result<(OwnedFd, Option<OwnedFd>)> {
        let tree = match (place, source) {
            (Place::Overlay(layers), Some(lower)) => {
                let work = layers.join(format!("work-{}", crate::ids::random_hex(4)));
                self.work_folders.push(work.clone());
                return self
                    .on_host(|| overlay(&lower, layers, &work))
                    .map(|(tree, handle)| (tree, Some(handle)));
            }
            (_, Some(source)) => {
                let is_device = FileType::from_raw_mode(fstat(&source)?.st_mode) == FileType::CharacterDevice;
                // A device can be written through a read-only mount, but not given another mode.
                let closed = match place {
                    _ if is_device || *place == Place::Device => MOUNT_ATTR_RDONLY,
                    Place::Host { writable: false } => MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV,
                    _ => MOUNT_ATTR_NODEV,
                };
                let tree = self.on_host(|| copy_of(&source))?;
                restrict_mounts(&tree, closed | MOUNT_ATTR_NOSUID).map(|()| tree)?
            }
            (Place::Anchor, _) => copy_of(target)?,
            (Place::Terminals, _) => file_system("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], &[])?.0,
            _ if is_folder => file_system("tmpfs", &[("mode", "0700")], &[])?.0,
            _ => copy_of(&open(EMPTY_FILE.as_ref())?)?,
        };
        Ok((tree, None))
    }

    fn on_host<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        move_into_link_name_space(self.host.as_fd(), None)?;
        let result = work();
        // With the host's files in sight, nothing more may be done for this jail.
        if move_into_link_name_space(self.jail.as_fd(), None).is_err() {
            std::process::exit(1);
        }
        result
    }
}

impl Drop for Mounts {
    fn drop(&mut self) {
        if move_into_link_name_space(self.host.as_fd(), None).is_ok() {
            self.work_folders.iter().for_each(|folder| _ = fs::remove_dir_all(folder));
        }
    }
}

pub fn white_out(middle: &File, name: &str) -> io::Result<()> {
    let kind = rustix::fs::statat(middle, name, AtFlags::SYMLINK_NOFOLLOW)
        .map(|it| FileType::from_raw_mode(it.st_mode));
    if kind != Ok(FileType::CharacterDevice) {
        let _ = rustix::fs::unlinkat(middle, name, AtFlags::empty());
        rustix::fs::mknodat(middle, name, FileType::CharacterDevice, Mode::empty(), 0)?;
    }
    Ok(())
}

/// A link at the end is opened itself.
fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn copy_of(tree: &OwnedFd) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(tree, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?)
}

/// False once the host has replaced what a mount was on, which removes that mount.
fn is_mount(path: &Path) -> bool {
    let status =
        open(path).and_then(|it| Ok(rustix::fs::statx(it, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?));
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn unmount(path: &Path) -> io::Result<()> {
    if is_mount(path) {
        let unmounted = mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        unmounted.map_err(during(format_args!("unmount {}", path.display())))?;
    }
    Ok(())
}

fn make_mount_point(root: OwnedFd, path: &Path, is_folder: bool) -> io::Result<()> {
    let (folder, name) = beneath::make_way(root, path)?;
    if is_folder {
        return beneath::make_folder(&folder, name).map(drop);
    }
    let status = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
    if !status.is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_file()) {
        beneath::clear(&folder, name);
        rustix::fs::mknodat(folder, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)?;
    }
    Ok(())
}

/// Its layers are named by descriptor, as a path may have characters that mean something in an option.
fn overlay(lower: &OwnedFd, layers: &Path, work: &Path) -> io::Result<(OwnedFd, OwnedFd)> {
    fs::create_dir(work)?;
    let (middle, upper, work) = (open(&layers.join("middle"))?, open(&layers.join("upper"))?, open(work)?);
    let [lower, middle, upper, work] =
        [lower, &middle, &upper, &work].map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let options = [("lowerdir", &*format!("{middle}:{lower}")), ("upperdir", &upper), ("workdir", &work)];
    // Without `volatile`, the jail's end would wait for the whole disk to be written.
    file_system("overlay", &options, &["userxattr", "volatile"])
}

/// The mount, and the handle through which it is configured.
fn file_system(kind: &str, options: &[(&str, &str)], flags: &[&str]) -> io::Result<(OwnedFd, OwnedFd)> {
    let handle = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(name, value)| mount::fsconfig_set_string(&handle, *name, *value))?;
    flags.iter().try_for_each(|name| mount::fsconfig_set_flag(&handle, *name))?;
    mount::fsconfig_create(&handle)?;
    Ok((mount::fsmount(&handle, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?, handle))
}
