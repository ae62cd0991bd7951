//! What travels, and what does not.

use serde_json::json;

use super::unguarded;
use crate::support::backends;

const ALL: &str = "find . -name .git -prune -o ! -type d -print | cut -c3- | LC_ALL=C sort | xargs";

#[test]
#[ignore = "needs the ssh and python rigs: run tests/run"]
fn what_git_ignores_and_keys_stay_unless_they_are_listed() {
    let scratch = unguarded(backends::ssh()).with_git();
    scratch.write(scratch.home().join(".config/git/ignore"), "*.swp\n");
    scratch.by_hand(
        r"mkdir -p data/raw lib node_modules/x dist; printf '\357\273\277data/\r\n*.log\r\ndist\r\n' > .gitignore
        echo '!keep.log' > lib/.gitignore; echo own > .git/info/exclude
        touch data/raw/a.csv data/raw/b.csv data/tls.key a.log lib/keep.log a.swp own node_modules/x/i.js dist/tracked dist/built
        touch .env .env.example id_ed25519 .npmrc secrets.yaml secrets.py; git add -f dist/tracked",
    );
    let usual = ".env.example .gitignore dist/tracked lib/.gitignore lib/keep.log secrets.py";
    assert_eq!(scratch.far(ALL).stdout.trim(), usual);

    scratch.config("approvals: {mode: off}\nhermes_sandbox: {mirror_include: [data/raw/a.csv, .env]}");
    let listed = format!(".env {}", usual.replace("dist/", "data/raw/a.csv dist/"));
    assert_eq!(scratch.far(ALL).stdout.trim(), listed);
    let run = scratch.far_json("echo 1 | tee data/raw/a.csv data/raw/b.csv id_ed25519 dist/built");
    assert_eq!(run["left_behind"], json!(["data/raw/b.csv", "dist/built", "id_ed25519"]));
    assert_eq!(scratch.by_hand("cat data/raw/a.csv data/raw/b.csv id_ed25519 dist/built"), "1\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn the_advice_fetches_what_stayed_and_newly_ignored_files_are_not_deleted() {
    let scratch = unguarded(backends::ssh());
    scratch.by_hand("echo out > .gitignore; echo 1 > state.db");
    let said = scratch
        .far("mkdir out __pycache__; echo built > out/app; echo state.db >> .gitignore")
        .success()
        .stderr;
    assert!(!said.contains("pycache"), "{said}");
    let advice = said.split('`').nth(1).unwrap();
    assert!(advice.contains("/out ."), "{said}");
    scratch.by_hand(&advice.replacen("hermes-sandbox", &scratch.binary().display().to_string(), 1));
    assert!(!said.contains("state.db"), "{said}");
    assert_eq!(scratch.far("ls").success().stdout, "__pycache__\nout\n", "it would go stale there");
    assert_eq!(scratch.by_hand("cat out/app state.db"), "built\n1\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn any_name_and_any_change_of_kind_travels_both_ways() {
    let scratch = unguarded(backends::ssh());
    let make = r#"mkdir -p a/b c; echo 1 > a/b/f; echo 1 > file; ln -s /etc link; echo 1 > "$(printf 'n\377\n -x')"; : > c/e"#;
    let turn = "rm -r a file link; mkdir file link; echo 2 > a; echo 2 > link/passwd; mv c d; ln -s d c";
    let listing =
        r"find . -printf '%y %l %p ' \( -type f -exec cat {} \; -o -printf '\n' \) | LC_ALL=C sort | od -c";
    scratch.by_hand(make);
    assert_eq!(scratch.far(listing).stdout, scratch.by_hand(listing));
    scratch.far(turn).success();
    assert_eq!(scratch.by_hand("cat a link/passwd c/e"), "2\n2\n");
    assert_eq!(scratch.far(listing).stdout, scratch.by_hand(listing));
    scratch.undo(&[]).success();
    assert_eq!(scratch.far(listing).stdout, scratch.by_hand(listing));
    assert_eq!(scratch.far("cat a/b/f").stdout, "1\n");
}

#[test]
#[ignore = "needs the ssh rig: run tests/run"]
fn a_file_that_is_put_back_is_newer_than_what_was_built_from_the_other() {
    let scratch = unguarded(backends::ssh());
    scratch.by_hand("echo built > .gitignore; echo 1 > source");
    scratch.far("touch -d '1 minute ago' built").success();
    scratch.by_hand("echo 2 > source; touch -d 2001-01-01 source");
    scratch.far("test source -nt built").success();
}

#[test]
#[ignore = "needs the ssh and python rigs: run tests/run"]
fn no_run_can_make_a_private_file_travel() {
    let scratch = unguarded(backends::ssh()).with_git();
    scratch.by_hand(
        "echo 1 > a; git add a; git commit -qm one; printf 'local*\\n' > .gitignore; git add -A; git commit -qm two
        mkdir local; echo canary | tee local.json local/data .npmrc .netrc",
    );
    let forged = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a),.netrc";
    let run = scratch.far(&format!("git checkout -q HEAD~1; echo own > .npmrc; git add .npmrc; {forged}"));
    run.success().says(&["still stay out of it: .netrc, .npmrc, local.json, local/data"]);
    let seen = || scratch.far("grep -rl canary .").stdout;
    assert_eq!(seen(), "");
    scratch.run(["sandboxes", "prune", "--all"]).success();
    scratch.run(["daemon", "stop"]).success();
    assert_eq!(seen(), "");
    scratch.by_hand("git add local.json");
    assert_eq!(seen(), "./local.json\n");
}

#[test]
#[ignore = "needs the ssh and python rigs: run tests/run"]
fn rules_and_logins_count_wherever_git_keeps_them() {
    let scratch = unguarded(backends::ssh()).with_git();
    scratch.by_hand(
        "git init -q ../lib; cd ../lib; echo '*.gen' > .gitignore; echo 1 > t.gen; git add -f .; git commit -qm one; cd ../work
        git -c protocol.file.allow=always submodule -q add ../lib; echo own > .git/modules/lib/info/exclude
        git commit -qm 'pull https://me:canary@example.com/a'; echo canary | tee lib/own .git/credentials",
    );
    assert_eq!(scratch.far("git -C lib status --short; grep -rl canary . | grep -v EDITMSG").stdout, "");
    scratch.write(scratch.home().join(".config/git/ignore"), "later\n");
    scratch.write("later", "");
    scratch.far("test ! -e later").success();
}
