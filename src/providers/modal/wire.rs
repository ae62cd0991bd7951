//! The protobuf messages that we exchange with Modal, numbered as in its SDK 1.7.1.
//! Fields that we have no use for are left out, and messages of one shape share a type.

use std::collections::BTreeMap;

use bytes::Bytes;

pub const CREATE_IF_MISSING: i32 = 1;
pub const WORKSPACE_NAMESPACE: i32 = 1;
pub const NETWORK_OPEN: i32 = 1;
pub const NETWORK_BLOCKED: i32 = 2;
pub const OIDC_SUBJECT_V2: i32 = 2;
/// Zero would discard the stream.
pub const PIPE: i32 = 1;
pub const PTY_SHELL: i32 = 2;
pub const NEVER_EXPIRES: i64 = -1;
pub const SANDBOX_SHUTTING_DOWN: i32 = 1;

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:tt $field:ident: $type:ty = [$($kind:tt)*]),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type),*
        }
    )*};
}

// The control plane.
messages! {
    /// Any message of which only the first field matters: an id, a name, a token or a line of a log.
    Text { 1 text: String = [string] }
    TokenInfo { 3 workspace_name: String = [string] }
    AppRequest { 1 name: String = [string], 2 environment: String = [string], 3 creation: i32 = [int32] }
    Environment { 2 metadata: Option<EnvironmentMetadata> = [message, optional] }
    /// The settings begin with the image builder's version.
    EnvironmentMetadata { 2 settings: Option<Text> = [message, optional] }

    ImageRequest {
        2 image: Option<Image> = [message, optional],
        4 app_id: String = [string],
        8 namespace: i32 = [int32],
        9 builder_version: String = [string],
    }
    Image { 6 dockerfile_commands: Vec<String> = [string, repeated] }
    ImageReply { 1 image_id: String = [string], 2 result: Option<Outcome> = [message, optional] }
    BuildRequest { 1 image_id: String = [string], 2 timeout: f32 = [float], 3 after_entry: String = [string] }
    BuildProgress {
        1 result: Option<Outcome> = [message, optional],
        2 logs: Vec<Text> = [message, repeated],
        3 entry_id: String = [string],
    }
    Outcome { 1 status: i32 = [int32], 2 exception: String = [string] }

    CreateRequest {
        1 app_id: String = [string],
        2 definition: Option<Definition> = [message, optional],
        4 tags: Vec<Tag> = [message, repeated],
    }
    Tag { 1 name: String = [string], 2 value: String = [string] }
    Definition {
        1 entrypoint: Vec<String> = [string, repeated],
        3 image_id: String = [string],
        5 resources: Option<Resources> = [message, optional],
        7 timeout_secs: u32 = [uint32],
        20 open_ports: Option<()> = [message, optional],
        22 network: Option<Network> = [message, optional],
        33 idle_timeout_secs: Option<u32> = [uint32, optional],
        44 outbound_policy: Option<OutboundPolicy> = [message, optional],
        45 oidc_subject_version: i32 = [int32],
    }
    Resources {
        2 memory_mb: u32 = [uint32],
        3 milli_cpu: u32 = [uint32],
        4 gpu: Option<Gpu> = [message, optional],
        5 memory_mb_max: u32 = [uint32],
        7 milli_cpu_max: u32 = [uint32],
    }
    Gpu { 2 count: u32 = [uint32], 4 kind: String = [string] }
    Network { 1 access: i32 = [int32] }
    /// An empty `tls_decryption` forbids it.
    OutboundPolicy {
        1 tls_decryption: Option<()> = [message, optional],
        2 routes: Vec<Route> = [message, repeated],
    }
    /// One of the three.
    Route {
        1 ip: Option<Targets> = [message, optional],
        2 tls: Option<Targets> = [message, optional],
        4 any: Option<AnyRoute> = [message, optional],
    }
    /// Address ranges, or names.
    Targets { 3 entries: Vec<String> = [string, repeated] }
    AnyRoute { 20 redirect: Option<Redirect> = [message, optional] }
    Redirect { 1 block: Option<()> = [message, optional] }
    PolicyRequest { 1 sandbox_id: String = [string], 2 policy: Option<OutboundPolicy> = [message, optional] }
    /// The first generation of sandboxes answers with the id alone.
    Created {
        1 sandbox_id: String = [string],
        3 task_id: String = [string],
        5 access: Option<RouterAccess> = [message, optional],
    }
    RouterAccess { 1 jwt: String = [string], 2 url: String = [string] }
    Task { 1 task_id: String = [string], 2 result: Option<Outcome> = [message, optional] }
    Waited { 1 result: Option<Outcome> = [message, optional] }

    ListRequest {
        1 app_id: String = [string],
        2 tags: Vec<Tag> = [message, repeated],
        4 page_token: String = [string],
    }
    Page { 1 entries: Vec<Entry> = [message, repeated], 2 next_page_token: String = [string] }
    Entry { 1 sandbox: Option<Listed> = [message, optional] }
    Listed {
        1 id: String = [string],
        3 created_at: f64 = [double],
        4 task: Option<ListedTask> = [message, optional],
        6 tags: Vec<Tag> = [message, repeated],
        11 timeout_secs: u32 = [uint32],
    }
    ListedTask { 4 result: Option<Outcome> = [message, optional] }

    /// What `grpc-status-details-bin` holds.
    StatusDetails { 3 details: Vec<Detail> = [message, repeated] }
    Detail { 1 type_url: String = [string], 2 value: Bytes = [bytes = "bytes"] }
    RetryPolicy { 1 retry_after_secs: f32 = [float] }
}

// A sandbox's command router.
messages! {
    ExecStart {
        1 task_id: String = [string],
        2 exec_id: String = [string],
        3 argv: Vec<String> = [string, repeated],
        4 stdout: i32 = [int32],
        5 stderr: i32 = [int32],
        6 timeout_secs: Option<u32> = [uint32, optional],
        9 pty: Option<Pty> = [message, optional],
        13 secret_sources: Vec<SecretSource> = [message, repeated],
    }
    Pty {
        1 enabled: bool = [bool],
        2 rows: u32 = [uint32],
        3 columns: u32 = [uint32],
        4 term: String = [string],
        7 kind: i32 = [int32],
        8 survives_idle_stdin: bool = [bool],
    }
    SecretSource { 2 env: Option<Variables> = [message, optional] }
    Variables { 1 contents: BTreeMap<String, String> = [btree_map = "string, string"] }
    ExecRead {
        1 task_id: String = [string],
        2 exec_id: String = [string],
        3 offset: u64 = [uint64],
        4 is_stderr: bool = [bool],
    }
    ExecOutput { 1 data: Bytes = [bytes = "bytes"] }
    ExecWrite {
        1 task_id: String = [string],
        2 exec_id: String = [string],
        3 offset: u64 = [uint64],
        4 data: Bytes = [bytes = "bytes"],
        5 eof: bool = [bool],
    }
    ExecWait { 1 task_id: String = [string], 2 exec_id: String = [string] }
    ExecExit {
        1 code: Option<i32> = [int32, optional],
        2 signal: Option<i32> = [int32, optional],
        3 stop_reason: i32 = [int32],
    }
    SnapshotRequest {
        1 task_id: String = [string],
        2 snapshot_id: String = [string],
        3 ttl_seconds: Option<i64> = [int64, optional],
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self { text: text.into() }
    }
}

impl Outcome {
    /// `None` while the build or the sandbox is still going.
    pub fn if_final(outcome: Option<Self>) -> Option<Self> {
        outcome.filter(|outcome| outcome.status != 0)
    }

    pub fn is_success(&self) -> bool {
        self.status == 1
    }

    /// Completes "It …".
    pub fn cause(&self) -> String {
        let cause = match self.status {
            1 => "exited",
            3 => "was terminated",
            4 => "reached its time limit",
            7 => "was idle for too long",
            8..=10 => "ran out of memory",
            _ => "failed",
        };
        match self.exception.trim().trim_end_matches('.') {
            "" => cause.into(),
            exception => format!("{cause}: {exception}"),
        }
    }
}
