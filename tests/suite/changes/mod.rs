//! Recording and undo, through the binary. Every deletion here is aimed at a scratch project.

mod agents;
mod commands;
mod coverage;
mod faults;
mod jobs;
mod keeping;
mod warnings;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Finished, Scratch, Terminal, backends};

const WIPE: &str = "find . -mindepth 1 -delete";

/// Each path's type and mode, and its content or target.
pub type Picture = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn picture(folder: &Path) -> Picture {
    let describe = |entry: walkdir::DirEntry| {
        let target = fs::read_link(entry.path()).map(|target| target.into_os_string().into_encoded_bytes());
        let content = target.or_else(|_| fs::read(entry.path())).unwrap_or_default();
        (entry.path().strip_prefix(folder).unwrap().into(), (entry.metadata().unwrap().mode(), content))
    };
    walkdir::WalkDir::new(folder).into_iter().flatten().map(describe).collect()
}

impl Scratch {
    /// The person's own doing, outside any run.
    #[track_caller]
    pub fn by_hand(&self, script: &str) -> String {
        Finished::of(self.program("sh").args(["-ec", script])).success().stdout
    }

    /// Runs it as a dependency's script, which the guard does not read, from outside the project's record.
    #[track_caller]
    fn unasked(&self, flags: &[&str], script: &str) -> Value {
        let file = self.write(self.root().join("node_modules/script.sh"), script);
        let run = self.exec(&[flags, &["--json"]].concat(), &format!("sh -e {}", file.display())).success();
        run.json()
    }

    /// The id of such a run.
    #[track_caller]
    fn change(&self, script: &str) -> String {
        self.unasked(&[], script)["run_id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn undo(&self, args: &[&str]) -> Finished {
        self.run(["undo", "--yes"].iter().chain(args))
    }

    /// The project's files as `name=text`, without git's.
    pub fn texts(&self) -> String {
        let files = picture(&self.work()).into_iter().filter(|(path, _)| self.work().join(path).is_file());
        let shown = files.filter(|(path, _)| !path.starts_with(".git"));
        let text = |(path, (_, bytes)): (PathBuf, (_, Vec<u8>))| {
            format!("{}={}", path.display(), String::from_utf8_lossy(&bytes).trim())
        };
        shown.map(text).collect::<Vec<_>>().join(" ")
    }

    pub fn with_git(&self) -> Self {
        self.write(
            self.home().join(".gitconfig"),
            "[user]\nname = T\nemail = t@example.com\n[maintenance]\nauto = false\n",
        );
        self.with_rig("python").by_hand("git init -qb main");
        self.clone()
    }

    /// A repository with all that other tools' checkpoints leave out.
    fn with_real_project(&self) -> Self {
        self.write("clean.sh", WIPE);
        self.with_git().by_hand(
            r#"mkdir -p src data empty/inner vendor/lib; echo 'total = 1' > src/cart.py; echo hello > README.md
            printf '.env\ndata\nvendor\n' > .gitignore; echo KEY=1 > .env; chmod 600 .env; chmod 750 src clean.sh
            ln -s src/cart.py link; ln -s nowhere dangling; head -c 3000000 /dev/urandom > data/blob
            python3 -c "import sqlite3; sqlite3.connect('data/orders.db').executescript('create table t(a); insert into t values (1)')"
            git add -A; git commit -qm first; echo draft > notes.txt
            cd vendor/lib; git init -q; echo nested > file; git add file; git commit -qm nested"#,
        );
        self.clone()
    }
}

fn a_wiped_project_comes_back_with_one_key_and_a_later_edit_is_kept(scratch: &Scratch) {
    let mut wanted = picture(&scratch.with_real_project().work());
    scratch.config("hermes_sandbox: {trust_undo: true}");
    let tui = Terminal::open(scratch, [""; 0]);
    tui.wait_for_text("● ready");
    let wiped = scratch.run(["exec", "--project", ".", "--", "sh", "clean.sh"]);
    wiped.says(&["git cannot restore: .git (its history)", "hermes-sandbox undo "]);
    assert_eq!(picture(&scratch.work()).len(), 1);
    scratch.write("README.md", "written again\n");
    wanted.get_mut(Path::new("README.md")).unwrap().1 = "written again\n".into();

    tui.wait_for_text("git cannot restore");
    tui.send("u");
    tui.wait_until("the undo", |screen| screen.contains("Undone") && screen.contains("README.md"));
    assert!(picture(&scratch.work()) == wanted, "{}", scratch.by_hand("ls -lAR"));
    assert_eq!(scratch.by_hand("git fsck; git status --porcelain"), " M README.md\n?? notes.txt\n");
}

fn copies_jobs_and_a_shell_are_recorded(scratch: &Scratch) {
    let source = scratch.write(scratch.root().join("source"), "copied");
    scratch.write("old", "old");
    let before = picture(&scratch.work());
    scratch.run(["cp", "--project", ".", source.to_str().unwrap(), ":old"]).success();
    let shell = Terminal::open(scratch, ["shell", "--project", "."]);
    shell.send("echo typed > typed; exit\r");
    shell.wait_for_exit();
    let flags = ["--project", ".", "--json"];
    let job = scratch.exec(&flags, "(until [ -e go ]; do sleep 0.05; done; echo job > late) &").json();
    let job = job["job_id"].as_str().unwrap();
    scratch.exec(&flags, "touch go; until [ -s late ]; do sleep 0.05; done").success();
    scratch.run(["jobs", "output", "--follow", job]).success();

    let changes = scratch.listing(&["changes"]);
    let paths = changes
        .iter()
        .flat_map(|change| change["paths"].as_array().unwrap())
        .map(|path| path["path"].as_str().unwrap());
    assert_eq!(Vec::from_iter(paths), ["go", "late", "typed", "old"]);
    assert_eq!(changes[1]["command"], "shell");
    scratch.undo(&["--since", changes[2]["id"].as_str().unwrap()]).says(&["A job was running"]);
    assert_eq!(picture(&scratch.work()), before);
}

backends::on!([local, jail, docker, singularity]: copies_jobs_and_a_shell_are_recorded);

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn a_wipe_is_undone_on_this_machine() {
    a_wiped_project_comes_back_with_one_key_and_a_later_edit_is_kept(&backends::local());
}

#[test]
#[ignore = "needs the python, docker and apptainer rigs: run tests/run"]
fn a_wipe_is_undone_in_containers() {
    [backends::docker(), backends::singularity()]
        .iter()
        .for_each(a_wiped_project_comes_back_with_one_key_and_a_later_edit_is_kept);
}

#[test]
fn the_tab_shows_a_diff_and_undoes_it() {
    let scratch = backends::local();
    scratch.write("cart.py", "one\ntwo\n");
    scratch.exec(&[], "echo one > cart.py; echo three >> cart.py").success();
    let tui = Terminal::open(&scratch, [""; 0]);
    tui.wait_for_text("± 1 modified");
    tui.send("5");
    tui.wait_until("the diff", |screen| {
        ["~1", "M cart.py", "-two", "+three"].iter().all(|it| screen.contains(it))
    });
    tui.send("u");
    tui.wait_until("the undo's own row", |screen| {
        screen.contains("Undone") && screen.matches("~1").count() == 2
    });
    assert_eq!(scratch.texts(), "cart.py=one\ntwo");
}
