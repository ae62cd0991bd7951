//! What a command would destroy, as far as its text says. The preview looks it up.

use std::sync::Arc;

/// Its paths are absolute, and the sandbox's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Loss {
    /// A path or a glob, with all that lies under it.
    Tree(String),
    Found(Search),
    /// Some of what lies under this folder.
    Within(String),
    /// What git would throw away when it runs in this folder.
    Git(String, Discard),
    /// Paths that are known only at run time.
    Unlocated,
    /// The command also moves files, perhaps to where it then deletes.
    Moved,
}

/// What `find` hands to one of its actions, from one of its starting points.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Search {
    /// The starting point as it was written, which `-path` sees.
    pub root: String,
    pub folder: String,
    pub expression: Arc<[String]>,
    /// Where the action is in the expression. Absent for what is printed.
    pub action: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Discard {
    /// `reset --hard`, `checkout`, `switch` and `restore`.
    Edits {
        /// The commit whose files replace them. It may turn out to be a path.
        source: Option<String>,
        /// All when empty.
        paths: Vec<String>,
        staged_too: bool,
        moves_branch: bool,
    },
    /// `clean`, with only those options that choose files.
    Untracked {
        options: Vec<String>,
        paths: Vec<String>,
    },
    /// One stash, or all of them.
    Stash(Option<String>),
    Branches(Vec<String>),
    /// Something that the text does not spell out.
    Unknown,
}
