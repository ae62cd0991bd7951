//! The driver under each shell that this machine has, through a transport that starts it here.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::{Semaphore, mpsc};

use super::*;
use crate::config::{Config, Env};
use crate::provider::{Command, Mount, Person, Progress, SessionState, Stream};
use crate::shell::{Pipes, host};
use crate::state::Places;

struct Here {
    path: String,
    directory: PathBuf,
    room: Arc<Semaphore>,
    shared: Option<Mount>,
}

#[async_trait]
impl Transport for Here {
    async fn open(&self, _: &Context, argv: &[String]) -> Result<Pipes> {
        let place = self.room.clone().try_acquire_owned().map_err(|_| Failure::new("No more channels."))?;
        let mut command = tokio::process::Command::new(&argv[0]);
        command.args(&argv[1..]).env_clear().env("PATH", &self.path).current_dir(&self.directory);
        let Pipes { stdin, output } = host::open_pipes(command).unwrap();
        Ok(Pipes { stdin, output: output.inspect(move |_| _ = &place).boxed() })
    }

    fn shared_folder(&self) -> Option<Mount> {
        self.shared.clone()
    }
}

#[derive(Default)]
struct Notices(Mutex<Vec<String>>);

#[async_trait]
impl Person for Notices {
    fn progress(&self, _: Progress) {}

    fn notice(&self, text: String) {
        self.0.lock().unwrap().push(text);
    }

    async fn confirm(&self, _: &str, _: &str) -> Result<()> {
        Err(Failure::new("Nobody is here."))
    }
}

struct Bench {
    channels: Channels,
    context: Context,
    notices: Arc<Notices>,
    state: Mutex<SessionState>,
    work: PathBuf,
    _root: tempfile::TempDir,
}

/// Exit code, stdout and stderr.
type Seen = (i32, String, String);

impl Bench {
    /// `shell` is both the driver's `sh` and the commands'. Busybox supplies every utility too.
    async fn new(shell: &str, most_channels: usize) -> Option<Self> {
        Self::sharing(shell, most_channels, None).await
    }

    /// The sandbox is told that the folder `bound` of this machine is its own `seen_as`.
    async fn sharing(shell: &str, most_channels: usize, seen_as: Option<&str>) -> Option<Self> {
        let program = host::find_program(shell, &Env::new())?;
        let root = tempfile::tempdir().unwrap();
        let base = root.path().canonicalize().unwrap();
        let (bin, work) = (base.join("bin"), base.join("work"));
        std::fs::create_dir(&bin).and(std::fs::create_dir(&work)).unwrap();
        let names =
            if shell == "busybox" { "sh cat grep sed mkdir mkfifo rm head sleep setsid" } else { "sh" };
        names.split(' ').for_each(|name| std::os::unix::fs::symlink(&program, bin.join(name)).unwrap());

        let notices = Arc::new(Notices::default());
        let [root_folder, shared, host, socket, data] = [(); 5].map(|()| base.clone());
        let owner = crate::ids::random_hex(6);
        let context = Context {
            settings: Config::load(&base).unwrap().settings("test", Arc::default(), &Env::new()),
            places: Arc::new(Places { root: root_folder, shared, host, socket, data, owner }),
            person: notices.clone(),
        };
        let path = format!("{}:/usr/bin:/bin", bin.display());
        std::fs::create_dir(base.join("bound")).unwrap();
        let shared = seen_as.map(|name| Mount {
            host: base.join("bound"),
            inside: base.join(name).display().to_string(),
            writable: true,
        });
        let here =
            Here { path, directory: work.clone(), room: Arc::new(Semaphore::new(most_channels)), shared };
        let commands = if shell == "bash" { "bash" } else { "sh" };
        let channels = Channels::connect(Arc::new(here), &context, Some(commands.into())).await.unwrap();
        let state = SessionState { cwd: channels.start_directory().into(), ..SessionState::default() };
        Some(Self { channels, context, notices, state: Mutex::new(state), work, _root: root })
    }

    /// With a shortcut and without.
    async fn each_shell() -> Vec<Self> {
        let both_ways = |shell| [None, Some("bound")].map(|seen_as| Self::sharing(shell, 100, seen_as));
        let benches = join_all(["bash", "dash", "busybox"].into_iter().flat_map(both_ways)).await;
        let benches: Vec<_> = benches.into_iter().flatten().collect();
        assert!(!benches.is_empty());
        benches
    }

    fn job(&self, script: &str) -> Job {
        Job {
            id: RunId::random(),
            command: Command::Script(script.into()),
            state: self.state.lock().unwrap().clone(),
            keeps_state: true,
            cwd: None,
            inherited: Env::new(),
            env: Env::new(),
            timeout: None,
        }
    }

    async fn execute(
        &self,
        job: Job,
        input: Option<&[u8]>,
        stop: CancellationToken,
    ) -> Result<(i32, [Vec<u8>; 2])> {
        let input = input.map(|bytes| {
            let (sender, receiver) = mpsc::channel(1);
            sender.try_send(Bytes::copy_from_slice(bytes)).unwrap();
            receiver
        });
        let (output, mut chunks) = Output::channel();
        let mut printed = [Vec::new(), Vec::new()];
        let collecting = async {
            while let Some(chunk) = chunks.next_chunk().await {
                printed[usize::from(chunk.stream == Stream::Stderr)].extend_from_slice(&chunk.bytes);
            }
        };
        let (ending, ()) = tokio::join!(
            self.channels.execute(&self.context, job, JobIo { input, output, stop }),
            collecting
        );
        let ending = ending?;
        if let Some(state) = ending.state {
            *self.state.lock().unwrap() = state;
        }
        Ok((ending.exit_code, printed))
    }

    async fn run_job(&self, job: Job) -> Result<Seen> {
        let (code, printed) = self.execute(job, None, CancellationToken::new()).await?;
        let [stdout, stderr] = printed.map(|bytes| String::from_utf8(bytes).unwrap());
        Ok((code, stdout, stderr))
    }

    async fn run(&self, script: &str) -> Seen {
        self.run_job(self.job(script)).await.unwrap()
    }

    async fn stdout(&self, script: &str) -> String {
        let (code, stdout, stderr) = self.run(script).await;
        assert_eq!((code, stderr.as_str()), (0, ""), "{script}");
        stdout
    }

    fn shortcuts(&self) -> usize {
        std::fs::read_dir(self.work.join("../bound")).unwrap().count()
    }

    /// The ids that a command wrote to `pids`, once there are `count` of them.
    async fn pids(&self, count: usize) -> Vec<String> {
        let read = || std::fs::read_to_string(self.work.join("pids")).unwrap_or_default();
        until(|| read().matches('\n').count() == count).await;
        read().lines().map(String::from).collect()
    }
}

async fn until(mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition never held");
}

fn is_alive(pid: &str) -> bool {
    match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => {
            rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap())
                .is_ok()
        }
    }
}

#[tokio::test]
async fn output_and_status_are_the_commands_own() {
    for bench in Bench::each_shell().await {
        assert_eq!(bench.run("printf a; printf 'b\\036' >&2; exit 7").await, (7, "a".into(), "b\x1e".into()));
        assert_eq!(bench.stdout("cat <<'END'\n$x 'y' \\\nEND").await, "$x 'y' \\\n");
        assert_eq!(bench.stdout("cat; echo $#; env | grep -c __hs_ || :").await, "0\n0\n");
        let (code, _, complaint) = bench.run("if then").await;
        assert!(code == 2 && complaint.to_lowercase().contains("syntax error"), "{code} {complaint}");
        assert_eq!(bench.run("sh -c 'kill -s INT $$; echo ignored'").await.1, "");
        assert_eq!(bench.run("kill -s KILL 0").await.0, 137);
        let long = "é'".repeat(150_000);
        assert_eq!(bench.stdout(&format!("printf %s \"{long}\"")).await, long);
        assert!(bench.stdout("cat \"$__hs_folder/end\"; echo after").await.ends_with("closed\nafter\n"));
    }
}

#[tokio::test]
async fn a_session_carries_over_however_the_command_ends() {
    for bench in Bench::each_shell().await {
        bench
            .run("mkdir 'a b'; cd 'a b'; export A=\"1\n'\\$é\"; umask 027; alias hi='echo hello'; exit 3")
            .await;
        bench.run("export B=2 C=3; set -eux; false").await;
        bench.run("trap 'echo bye' EXIT; unset C").await;
        let seen = bench.stdout("echo \"${PWD##*/}|$A|$B|${C-unset}\"; umask; hi").await;
        assert_eq!(seen, "a b|1\n'$é|2|unset\n0027\nhello\n");

        let variable = |value: &str| Env::from([("B".into(), value.into()), ("D".into(), value.into())]);
        let job = Job { inherited: variable("under"), ..bench.job("echo $B $D") };
        assert_eq!(bench.run_job(job).await.unwrap().1, "2 under\n");
        let job = Job { env: variable("over"), cwd: Some("/".into()), ..bench.job("echo $B $D $PWD") };
        assert_eq!(bench.run_job(job).await.unwrap().1, "over over /\n");
        assert_eq!(bench.stdout("echo $B $D ${PWD##*/}").await, "2 a b\n");
    }
}

#[tokio::test]
async fn bash_keeps_functions_and_options() {
    let Some(bench) = Bench::new("bash", 1).await else { return };
    bench
        .stdout("shopt -s extglob\nf() { case $1 in +(a)) echo yes;; esac; }; printf() { echo mine; }")
        .await;
    assert_eq!(bench.stdout("f aa; printf x; unset -f f printf; shopt -u extglob").await, "yes\nmine\n");
    assert_eq!(bench.state.lock().unwrap().prelude, "");
}

#[tokio::test]
async fn a_missing_directory_fails_or_falls_back() {
    for bench in Bench::each_shell().await {
        let job = Job { cwd: Some("/no/such".into()), ..bench.job("touch ran") };
        assert!(bench.run_job(job).await.unwrap_err().message.contains("/no/such"));
        assert!(!bench.work.join("ran").exists());
        bench.stdout("mkdir -p a/b; cd a/b").await;
        std::fs::remove_dir_all(bench.work.join("a")).unwrap();
        assert_eq!(Path::new(bench.stdout("pwd").await.trim()), bench.work);
        bench.stdout("pwd").await;
        assert_eq!(bench.notices.0.lock().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn input_is_exact_at_any_length_and_may_go_unread() {
    for bench in Bench::each_shell().await {
        for length in [0, 300, 60_000, 3_000_000] {
            let bytes: Vec<u8> = (0..length).map(|index: u32| (index + 45 + index / 256) as u8).collect();
            let (code, [echoed, _]) =
                bench.execute(bench.job("cat"), Some(&bytes), CancellationToken::new()).await.unwrap();
            assert!(code == 0 && echoed == bytes, "{length} bytes");
            assert_eq!(
                bench.execute(bench.job("exit 4"), Some(&bytes), CancellationToken::new()).await.unwrap().0,
                4
            );
        }
    }
}

#[tokio::test]
async fn a_background_job_outlives_its_run_and_stays_out_of_later_output() {
    for bench in Bench::each_shell().await {
        assert!(!bench.channels.has_background_jobs(&bench.context).await.unwrap());
        let job = bench.job(
            "export A=1; (until [ -e go ]; do sleep 0.05; done; head -c 999999 /dev/zero && echo x >&2 && touch wrote; sleep 600) &
             echo $! >pids; echo up",
        );
        let id = job.id.clone();
        assert_eq!(bench.run_job(job).await.unwrap(), (0, "up\n".into(), String::new()));
        assert_eq!(bench.stdout("touch go; until [ -e wrote ]; do sleep 0.05; done; echo $A").await, "1\n");
        assert!(bench.channels.has_background_jobs(&bench.context).await.unwrap());
        bench.stdout("kill $(cat pids)").await;
        bench.channels.kill(&bench.context, &id).await.unwrap();
        while bench.channels.has_background_jobs(&bench.context).await.unwrap() {
            bench.channels.kill(&bench.context, &id).await.unwrap();
        }
    }
}

const STUBBORN: &str =
    "trap '' TERM; echo started; sleep 600 & echo $! >>pids; env -i sleep 600 & echo $! >>pids
    (if command -v setsid >/dev/null; then exec setsid sh -c 'sleep 600 & echo $! >>pids'; fi; echo $$ >>pids)
    echo $$ >>pids; sleep 600";

#[tokio::test]
async fn a_stop_kills_the_whole_run_and_nothing_else() {
    for bench in Bench::each_shell().await {
        let earlier = bench.stdout("sleep 600 >/dev/null 2>&1 & echo $!").await;
        let stop = CancellationToken::new();
        let stopping = async {
            let _stop = stop.drop_guard_ref();
            bench.pids(4).await
        };
        let unread = vec![0; 1 << 20];
        let (seen, pids) =
            tokio::join!(bench.execute(bench.job(STUBBORN), Some(&unread), stop.clone()), stopping);
        assert_eq!(seen.unwrap().1[0], b"started\n");
        until(|| !pids.iter().any(|pid| is_alive(pid))).await;
        assert!(is_alive(earlier.trim()) && bench.channels.is_connected());
        bench.stdout(&format!("kill {earlier}")).await;
    }
}

#[tokio::test]
async fn a_dropped_channel_kills_its_run_and_leaves_no_files() {
    for bench in Bench::each_shell().await {
        let pids = tokio::select! {
            _ = bench.run(STUBBORN) => panic!("it ended"),
            pids = bench.pids(4) => pids,
        };
        until(|| {
            !pids.iter().any(|pid| is_alive(pid)) && !Path::new(&bench.channels.greeting.folder).exists()
        })
        .await;
        assert_eq!(bench.shortcuts(), 0);
    }
}

#[tokio::test]
async fn a_lost_channel_is_gone_and_the_command_is_not_repeated() {
    let bench = Bench::new("sh", 2).await.unwrap();
    let failure =
        bench.run_job(bench.job("echo $$ >>pids; kill -s KILL $PPID; sleep 600")).await.unwrap_err();
    assert_eq!((failure.kind, bench.channels.is_connected()), (FailureKind::Gone, false));
    let pids = bench.pids(1).await;
    until(|| !is_alive(&pids[0])).await;
}

#[tokio::test]
async fn the_drivers_files_may_be_deleted_and_do_not_pile_up() {
    for bench in Bench::each_shell().await {
        let folder = &bench.channels.greeting.folder;
        bench.stdout("export A=secret").await;
        for doomed in ["", "/*", "/end", "/report", "/out"] {
            assert_eq!(bench.stdout(&format!("rm -rf {folder}{doomed}; echo $A")).await, "secret\n");
            assert_eq!(bench.stdout("echo $A").await, "secret\n");
        }
        for round in 1..=110 {
            assert_eq!(bench.stdout("export N=$((${N:-0} + 1)); echo $N").await, format!("{round}\n"));
        }
        assert!(std::fs::read_dir(folder).unwrap().count() <= 6);
        until(|| std::fs::read(format!("{folder}/report")).is_ok_and(|report| report.is_empty())).await;
    }
}

#[tokio::test]
async fn overlapping_runs_queue_where_channels_are_scarce() {
    let bench = &Bench::new("sh", 10).await.unwrap();
    join_all((0..100).map(|number| async move {
        let input = vec![b'a'; if number % 5 == 0 { 100_000 } else { 0 }];
        let job = bench.job(&format!("sleep 0.05; cat; printf {number}"));
        let (_, [stdout, _]) = bench.execute(job, Some(&input), CancellationToken::new()).await.unwrap();
        assert!(stdout == [input, number.to_string().into_bytes()].concat(), "run {number}");
    }))
    .await;
}

#[tokio::test]
async fn a_staged_terminal_keeps_secrets_out_of_its_arguments() {
    let bench = Bench::new("sh", 1).await.unwrap();
    let job = Job { env: Env::from([("TOKEN".into(), "canary".into())]), ..bench.job("echo $TOKEN") };
    let argv = bench.channels.stage_terminal(&bench.context, &job).await.unwrap();
    assert!(!argv.concat().contains("canary"));
    let run = || std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap().stdout;
    assert_eq!([run(), run()], [b"canary\n".to_vec(), Vec::new()]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_shortcut_is_taken_where_it_leads_somewhere_and_never_reads_what_the_sandbox_put_in_its_place() {
    const WHERE: &str = "readlink /proc/self/fd/1; readlink /proc/self/fd/2";
    let unmounted = Bench::sharing("sh", 1, Some("elsewhere")).await.unwrap();
    assert_eq!(unmounted.stdout(WHERE).await.matches(&unmounted.channels.greeting.folder).count(), 2);

    let bench = Bench::sharing("sh", 1, Some("bound")).await.unwrap();
    bench.stdout("echo private >file; mkfifo fifo").await;
    for meddling in [":", "rm $name", "ln -sf $PWD/file $name", "ln -sf $PWD/fifo $name", "ln -f file $name"]
    {
        let script = format!("for name in ../bound/*; do {meddling}; done; echo still");
        assert_eq!(bench.stdout(&script).await, "still\n");
        let seen = bench.stdout(WHERE).await;
        assert!(seen.lines().all(|line| line.contains("/bound/")), "{meddling}: {seen}");
        assert_eq!((seen.lines().count(), bench.shortcuts()), (2, 2));
    }
    assert_eq!(
        bench.stdout("cat file; for name in ../bound/*; do rm $name; mkdir $name; done").await,
        "private\n"
    );
    assert_eq!(bench.stdout(WHERE).await.matches(&bench.channels.greeting.folder).count(), 2);
}
