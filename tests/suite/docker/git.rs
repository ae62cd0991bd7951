//! Git in a mounted project.

use super::image::{Image, root_with};
use super::{as_user, on, on_docker_for_anyone};
use crate::support::backends::singularity;
use crate::support::{Finished, Scratch};

const GIT: &str = "/usr/bin/git";
const LINK: &str = "mkdir -p usr/lib/git-core && ln -s ../../bin/git usr/lib/git-core";
const AUTHOR: &str = "Zoë \"Z\" O'Neil <zoe@example.org>";
const COMMIT: &str = "echo more >>file && git add file && git commit -qm inside";

#[track_caller]
fn on_host(scratch: &Scratch, script: &str) -> String {
    Finished::of(scratch.program("sh").args(["-ec", script])).success().stdout.trim().into()
}

/// The repository `main` with the submodule `main/sub`, and its worktrees `tree` and `other`.
fn make_repositories(scratch: &Scratch) {
    let config = r#"[user]
        name = "Zoë \"Z\" O'Neil"
        email = zoe@example.org
        signingkey = canary
        [http]
        extraHeader = Authorization: canary
        [protocol "file"]
        allow = always"#;
    scratch.write(scratch.home().join(".gitconfig"), config);
    on_host(
        scratch,
        "for name in main library; do git init -q -b trunk $name; git -C $name commit -q --allow-empty -m first; done
        cd main; git worktree add -q ../tree; git worktree add -q ../other; git submodule -q add ../library sub",
    );
}

fn on_both(test: fn(&Scratch)) {
    let (docker, apptainer) = (on("docker"), singularity());
    let _image = Image::new(&docker, GIT, LINK, &[]);
    let folders = [apptainer.root().join("built"), root_with(&apptainer, GIT, LINK)];
    Finished::of(apptainer.program("apptainer").args(["build", "--sandbox"]).args(&folders)).success();
    apptainer.env("TERMINAL_SINGULARITY_IMAGE", &folders[0]);
    for scratch in [&docker, &apptainer] {
        make_repositories(scratch);
        test(scratch);
    }
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_commit_is_the_persons_in_a_repository_a_worktree_and_a_submodule() {
    on_both(|scratch| {
        for project in ["main", "tree", "main/sub"] {
            let run =
                scratch.exec(&["--project", project], &format!("{COMMIT} && git config --list")).success();
            assert!(run.stderr.is_empty() && !run.stdout.contains("canary"), "{run}");
            let last = on_host(scratch, &format!("git -C {project} log -1 --format='%s %an <%ae>'"));
            assert_eq!(last, format!("inside {AUTHOR}"));
        }
        let own = format!("git config user.name Bot && {COMMIT} && git log -1 --format=%an");
        assert_eq!(scratch.exec(&["--project", "main"], &own).success().stdout, "Bot\n");
    });
}

#[test]
#[ignore = "needs the docker and apptainer rigs: run tests/run"]
fn a_worktree_can_change_what_git_needs_and_the_guard_knows_of_it() {
    on_both(|scratch| {
        let (project, main) = (&["--project", "tree"], scratch.work().join("main").display().to_string());
        let work = format!(
            "git switch -qc topic && {COMMIT} && git switch -q tree && git cherry-pick topic && git pack-refs --all"
        );
        assert_eq!(scratch.exec(project, &work).success().stderr, "");
        assert_eq!(scratch.exec(project, "git config --get gc.auto").success().stdout, "0\n");
        scratch.exec(project, &format!("rm -rf {main}/.git/objects")).fails(126, &[]);

        scratch.config("approvals: {mode: 'off'}");
        let closed = format!(
            "cd {main}; for path in config hooks/new modules/sub/config worktrees/other/HEAD; do echo >>.git/$path && echo $path; done
            ls; cd /workspace; git worktree prune; true"
        );
        assert_eq!(scratch.exec(project, &closed).success().stdout, "");
        on_host(scratch, "git -C other status; git -C main remote add two ../library");
        // Git on the host has put another file in the config's place.
        assert_eq!(scratch.exec(project, &closed).says(&["Restarting"]).stdout, "");
    });
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_submodules_sandbox_outlasts_the_worktrees_that_come_and_go() {
    let scratch = on("docker").config("approvals: {mode: 'off'}");
    make_repositories(&scratch);
    let (project, folder) =
        (["--project", "main/sub"], scratch.work().join("main/.git/modules/sub/worktrees"));
    scratch.exec(&project, "touch /kept").success();
    for step in ["add -q ../../extra", "remove ../../extra"] {
        on_host(&scratch, &format!("git -C main/sub worktree {step}"));
        scratch.exec(&project, &format!("test -e /kept && ! mkdir -p {}/new", folder.display())).success();
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn a_git_folder_that_does_not_name_the_project_is_not_mounted() {
    let scratch = on("docker");
    make_repositories(&scratch);
    for folder in ["library/.git", "main/.git/worktrees/other", "main/.git/modules/sub"] {
        let folder = scratch.work().join(folder).display().to_string();
        scratch.write("stray/.git", format!("gitdir: {folder}\n"));
        let run = scratch.exec(&["--project", "stray", "--ephemeral"], &format!("test ! -e {folder}"));
        run.says(&["Git will not work", "does not name the project"]);
    }
}

#[test]
#[ignore = "needs the docker rig: run tests/run"]
fn ownership_is_never_dubious() {
    let scratch = on_docker_for_anyone();
    let _image = Image::new(&scratch, GIT, LINK, &[]);
    make_repositories(&scratch);
    // The container's user is the owner in the first, and a stranger in the second.
    let script = format!(
        r#""$0" exec --project tree -c '{COMMIT}'
        TERMINAL_DOCKER_EXTRA_ARGS='["--user=0"]' "$0" exec --project main -- git log -1 --format=%s tree"#
    );
    assert_eq!(as_user(&scratch, &script).0.success().stdout, "inside\n");
}
