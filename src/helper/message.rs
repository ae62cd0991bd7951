//! What the daemon and the helper say to each other. Paths are absolute, as the sandbox spells them.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// Every process of a run has this variable, set to the run's id.
pub const RUN_TAG: &str = "HERMES_SANDBOX_RUN";
/// Where this is set, the helper serves one request and speaks text. It may hold the first frames, as base64.
pub const REQUEST_VARIABLE: &str = "HERMES_SANDBOX_REQUEST";
/// The largest file that is edited or searched.
pub const LARGEST_TEXT: u64 = 10_000_000;
pub const PEEKED: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub enum ToHelper {
    /// Opens the frame's stream.
    Open(Request),
    /// This much of the stream's window is free again.
    Credit(usize),
    InputEnd,
    Resize(TerminalSize),
    /// Kills a run, or abandons a transfer.
    Stop,
    /// As `Stop`, and nothing more is read.
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromHelper {
    /// The first frame.
    Hello(Greeting),
    Credit(usize),
    /// This many bytes of stdout (0) or stderr (1) went to the caller, and no copy was sent.
    Skipped(usize, usize),
    /// With `has_job`, processes remain, and the stream goes on with their output.
    Exited {
        code: i32,
        report: Vec<u8>,
        has_job: bool,
        /// The mirror's report, if one was asked for and it is short.
        changes: Option<Vec<u8>>,
    },
    Network(News),
    /// The last frame of a stream.
    Done(Result<Answer, String>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Greeting {
    pub home: String,
    pub directory: String,
    /// Bash where there is one, else `sh`.
    pub shell: String,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Exec(Box<Exec>),
    /// Ends the processes that carry this run's id, and their descendants.
    Kill(String),
    /// Waits for the end of a job that another helper started. A stop kills it.
    Adopt(String),
    /// Whether any process carries a run's id, whichever helper started it.
    FindJobs,
    File(FileRequest),
    /// A mirror's batch, which is applied before any later request is read. It has no answer.
    Batch(Vec<u8>),
    /// Makes this helper serve the network and nothing else. The stream carries [`News`], and each
    /// [`ToHelper::InputEnd`] on it asks for a look. With a range, it takes the captured connections too.
    Network(Option<AddressRange>),
    /// Only after that. The stream carries a connection, and an empty frame is the end of its output.
    Tunnel(TunnelEnd),
}

/// The IPv4 addresses that are made up for names.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: u32,
    pub size: u32,
}

#[derive(Serialize, Deserialize)]
pub enum TunnelEnd {
    Arrived(u32),
    Listener(SocketAddr),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// The first.
    Ready {
        network: String,
        is_captured: bool,
    },
    /// All that runs listen on. One that was asked for follows every connection that had arrived by then.
    Listening {
        listeners: Vec<Listener>,
        is_asked: bool,
    },
    Arrived {
        number: u32,
        aim: Aim,
        run: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    pub run: Option<String>,
}

/// Where a program was connecting to.
#[derive(Debug, Serialize, Deserialize)]
pub enum Aim {
    Name(String, u16),
    Address(SocketAddr),
    /// Our own port, as to an HTTP proxy.
    Proxy,
    /// An address that an earlier station made up.
    Forgotten,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum FileRequest {
    Stat(Vec<String>),
    /// For each glob, the paths without links of what it matches.
    Resolve(Vec<String>),
    /// For each glob, what lies under its matches. It follows no link, and gives up after a few seconds.
    Walk(Vec<String>),
    /// Sends the file, less its first `skipped` lines.
    Read {
        path: String,
        skipped: u64,
        lines: Option<u64>,
    },
    /// The start of each that is a plain file of text: [`PEEKED`] bytes at most.
    Peek(Vec<String>),
    /// Replaces the file with the input, once all of that has arrived.
    Write {
        to: NewPath,
        mode: u32,
        size: Option<u64>,
        modified: Option<(i64, u32)>,
    },
    /// Gives the file a new text, unless it no longer holds the old one.
    Replace {
        path: String,
        old: String,
        new: String,
    },
    List(ListRequest),
    Search(SearchRequest),
    /// Sends a folder as a tar archive.
    Pack(String),
    /// Unpacks the input, a tar archive, into a folder. Each file is the old or the new, whole.
    Unpack(NewPath),
    /// Deletes those files that exist.
    Remove(Vec<String>),
    /// The input is a mirror's batch, and the output its report.
    Mirror,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewPath {
    pub path: String,
    /// In place of the sandbox's own.
    pub umask: Option<u32>,
    /// Its missing parents are made, provided that this folder exists.
    pub parents_under: Option<String>,
}

/// Which of the entries under a folder are meant.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub glob: Option<String>,
    /// 1 is the folder's own entries.
    pub depth: Option<usize>,
    /// With what git ignores.
    pub has_ignored: bool,
    /// Where an earlier answer said to go on.
    pub from: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ListRequest {
    pub root: String,
    pub selection: Selection,
    pub most: usize,
    /// Has the patterns that apply in every repository.
    pub user_ignore_file: String,
}

/// Its paths are relative to `root`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listed {
    /// Without links.
    pub root: String,
    pub entries: Vec<(String, Kind)>,
    pub unreadable: Vec<String>,
    /// The first entry for which there was no room.
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File,
    Other,
}

/// For the lines of text files that hold any of the words.
#[derive(Clone, Serialize, Deserialize)]
pub struct SearchRequest {
    pub root: String,
    pub files: Vec<String>,
    /// Of the first file, counted from 1.
    pub first_line: u64,
    pub words: Vec<String>,
    /// In ASCII. The words are then in lower case.
    pub ignores_case: bool,
}

/// A file is named by its place in the request.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Found {
    pub lines: Vec<FoundLine>,
    /// Those that are too large, or cannot be read.
    pub unsearched: Vec<usize>,
    /// More may follow the last line.
    pub is_cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FoundLine {
    pub file: usize,
    pub number: u64,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Nothing,
    /// The program was not started.
    Unstarted(String),
    /// Nor was it, as the mirror is not in order.
    OutOfStep,
    /// The processes that a kill could not end, each as its id and name.
    Survivors(Vec<String>),
    HasJobs(bool),
    Entries(Vec<Entry>),
    Paths(Vec<Vec<String>>),
    Texts(Vec<Option<String>>),
    Tallies(Vec<Option<Tally>>),
    /// What a folder held that is no file, folder or link.
    LeftOut(Vec<String>),
    Listed(Listed),
    Found(Found),
}

/// What a path leads to, after following links.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// With the bits that give its type. Zero when nothing is there.
    pub mode: u32,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, u32),
    /// Where the path points, if it is itself a link.
    pub link: Option<String>,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub files: u64,
    pub bytes: u64,
    pub is_partial: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Exec {
    pub run: String,
    pub program: Program,
    /// For a shell. It gets two more arguments: a file with this text, and one for its report. Unless it is on a
    /// terminal, it waits for a line on stdin before it reads them.
    pub setup: Option<String>,
    /// Start the same shell again afterwards, so that the next run need not wait for one.
    pub keeps_spare: bool,
    pub has_input: bool,
    pub streams: Streams,
    /// The inodes of the caller's own stdout and stderr, where those descriptors came with this frame.
    pub direct: [Option<u64>; 2],
    /// A file to which its job writes, in place of stdout.
    pub job_log: Option<String>,
    /// Ends a command whose daemon has gone unnoticed.
    pub deadline_seconds: Option<u64>,
    pub mirror: Option<MirrorCheck>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// With `clears_env`, it may be a name that is looked up in the `PATH` of `env`.
    pub path: String,
    /// With its name first.
    pub argv: Vec<String>,
    pub cwd: String,
    pub env: Vec<(String, String)>,
    /// It gets none of the helper's own variables.
    pub clears_env: bool,
    pub limits: Option<super::limits::Limits>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Streams {
    #[default]
    Apart,
    /// Apart, and sent in the order of their writes, as far as that can be told.
    Ordered,
    /// Stderr joins stdout, as with `2>&1`.
    Merged,
    Terminal(TerminalSize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

/// Starts each batch of a mirror.
#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    pub root: String,
    /// The sides are in step for as long as the sandbox has this number. Any fault there makes it forget it.
    pub epoch: u64,
    /// Starts that epoch, and asks for the whole base.
    pub patterns: Option<Patterns>,
    /// Only what stayed behind later than this is news.
    pub stayed_until: i64,
    /// The host lacks the old version of a file of which only parts were sent.
    pub wants_whole_files: bool,
}

/// For a run on a mirrored project.
#[derive(Clone, Serialize, Deserialize)]
pub struct MirrorCheck {
    pub opening: Opening,
    /// It starts only if the two sides are in step.
    pub is_required: bool,
    /// No other run explains a difference, so it starts only if there is none.
    pub is_alone: bool,
}

/// Which of a mirror's paths travel, mostly as the text of a `.gitignore`. Its ledger stores this as it is declared.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Patterns {
    /// These never travel, unless `included` names them. It is matched in lower case.
    pub keys: String,
    /// Nor do these, unless git tracks them.
    pub private: String,
    pub included: String,
    /// Paths of files that stay whatever git says, unless they are included.
    pub held: BTreeSet<String>,
    /// What git ignores in every repository.
    pub everywhere: String,
    /// From the repository around the project, outermost first, each with the way from there to the project.
    pub outer: Vec<(String, String)>,
}
