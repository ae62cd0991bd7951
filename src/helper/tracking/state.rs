//! What a path holds at one moment, and a step from one such state to another.
//!
//! These are stored as they are declared, so a new field or a reordered variant is a new version of the format.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// The start of a BLAKE3 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hash(pub [u8; 16]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes().first_chunk().unwrap_or(&[0; 16]))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Absent,
    File,
    Link,
    Folder,
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Nothing is there, or a folder whose entries are recorded one by one.
    #[default]
    None,
    /// A file's bytes or a link's target. For a file in chunks, the list of those.
    Stored(Hash),
    /// A reflink under this random name.
    Cloned(Hash),
    /// Not read yet.
    Pending,
    Missing(Gap),
}

/// Why something is not stored. Each completes "not restorable: …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Gap {
    #[display("a folder of dependencies or caches, which is not recorded inside")]
    Dependencies,
    #[display("another file system is mounted there")]
    Mount,
    #[display("a pipe, a socket or a device")]
    Special,
    #[display("it could not be read")]
    Unreadable,
    #[display("over 64 MiB, and changed in place or between runs")]
    TooLarge,
    #[display("too many entries, or nested too deep")]
    TooMany,
    #[display("there was no room, on the disk or under undo.max_mb")]
    NoRoom,
    #[display("it was being written while it was read")]
    Unsettled,
    #[display("it changed before its first copy was taken")]
    Early,
    #[display("it is forgotten, by `changes forget`")]
    Forgotten,
    #[display("its stored copy is lost or damaged")]
    Damaged,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    pub mode: u16,
    /// User and group. They are put back where that is allowed, and never count as a change.
    pub owner: [u32; 2],
    pub size: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub content: Content,
}

impl State {
    pub fn is_absent(&self) -> bool {
        self.kind == Kind::Absent
    }

    /// A folder of which every entry is known.
    pub fn is_listed(&self) -> bool {
        self.kind == Kind::Folder && self.content == Content::None
    }

    pub fn gap(&self) -> Option<Gap> {
        if let Content::Missing(gap) = self.content { Some(gap) } else { None }
    }

    /// Where either has no hash, the size and the time decide.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match (self.kind, self.content, other.content) {
                (Kind::Absent | Kind::Folder | Kind::Special, ..) => true,
                (_, Content::Stored(own), Content::Stored(others)) => own == others,
                _ => (self.size, self.modified) == (other.size, other.modified),
            }
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.mode == other.mode && self.has_content_of(other)
    }
}

/// A state, and what tells whether the path still has it without reading it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Node {
    pub state: State,
    pub inode: u64,
    /// The inode's ctime, which no program can set.
    pub changed: i64,
    /// It was read so soon after a write that another could have left the same times.
    pub is_racy: bool,
    /// A command made it without naming it, as a build does, and nobody has edited it since.
    pub is_product: bool,
    /// The number of the last survey that found it.
    #[serde(skip)]
    pub seen: u32,
}

impl Node {
    /// The same file, not written since. It may have been renamed, or had its mode changed.
    pub fn is_unwritten(&self, now: &Self) -> bool {
        let facts = |node: &Self| (node.inode, node.state.kind, node.state.size, node.state.modified);
        facts(self) == facts(now)
    }

    pub fn is_untouched(&self, now: &Self) -> bool {
        self.is_unwritten(now) && (self.changed, self.state.mode) == (now.changed, now.state.mode)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// Relative to the project, which is the empty path.
    pub path: Box<str>,
    pub before: State,
    pub after: State,
    /// [`Node::is_product`], before it.
    pub was_product: bool,
}

impl Edit {
    /// Why `before` cannot be put back in place of `after`.
    pub fn gap(&self) -> Option<Gap> {
        // Undo stores what it replaces, and tries again for what did not fit or settle.
        let is_final = |gap: &Gap| !matches!(gap, Gap::TooLarge | Gap::NoRoom | Gap::Unsettled | Gap::Early);
        let gap = self.before.gap().or(self.after.gap().filter(is_final));
        gap.filter(|_| !self.before.has_content_of(&self.after))
    }
}

/// The folder that holds `path`, and its name there.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { [folder, "/", name].concat() }
}

/// The folders above `path`, nearest first. The last is the project.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let parent = |path: &&'_ str| (!path.is_empty()).then_some(());
    std::iter::successors(Some(path), move |path| parent(path).map(|()| split(path).0)).skip(1)
}

/// Whether `path` is `folder` or lies under it.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The innermost `.git` that holds `path`, and the rest of the path.
pub fn in_git_folder(path: &str) -> Option<(&str, &str)> {
    path.contains(".git/").then_some(())?;
    let folder = ancestors(path).find(|folder| split(folder).1 == ".git")?;
    Some((folder, path.get(folder.len() + 1..)?))
}

/// The database that a SQLite journal belongs to.
pub fn database_of(path: &str) -> Option<&str> {
    path.strip_suffix("-wal").or(path.strip_suffix("-journal"))
}

/// The project itself is a dot.
pub fn shown(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}
