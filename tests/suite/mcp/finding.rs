//! `list_files` and `search_files`, on every executor.

use serde_json::{Value, json};

use super::files::after;
use crate::support::backends::{local, on};
use crate::support::{Approver, Finished, Mcp, Scratch};

/// The results of every page, without the notes, and how many pages there were.
fn all_pages(mcp: &mut Mcp, tool: &str, mut arguments: Value) -> (Vec<String>, usize) {
    let (mut lines, mut pages) = (Vec::new(), 0);
    loop {
        let page = mcp.text(tool, arguments.clone());
        assert!(page.len() < 51_000);
        pages += 1;
        lines.extend(page.lines().filter(|line| !line.starts_with('[')).map(String::from));
        let Some((_, cursor)) = page.rsplit_once("Go on with cursor ") else { return (lines, pages) };
        arguments["cursor"] = cursor.trim_end().trim_end_matches(']').parse().unwrap();
    }
}

const TREE: &str = r#"mkdir -p .git/info build src/deep src/nested/.git empty
    printf 'build/\n*.log\n!kept.log\n' >.gitignore; echo local.txt >.git/info/exclude; echo /made.rs >src/.gitignore
    for file in .git/config build/out a.log kept.log local.txt src/made.rs src/b.log src/deep/made.rs src/nested/c.log \
        'src/-a $(b):1:.ts'; do echo 'a Needle' >"$file"; done
    printf 'Needle\000' >binary; printf 'one\r\nneedle = f(2)\r\nlast 42' >src/dos.txt; ln -s src link; mkfifo pipe"#;

fn a_listing_is_in_order_and_leaves_out_what_git_ignores(scratch: &Scratch) {
    let mut mcp = after(scratch, TREE);
    let whole = ".gitignore|binary|empty/|kept.log|link|pipe|src/|src/-a $(b):1:.ts|src/.gitignore|src/deep/|\
                 src/deep/made.rs|src/dos.txt|src/nested/|src/nested/c.log";
    for (arguments, wanted, pages) in [
        (json!({}), whole, 1),
        (json!({"limit": 4}), whole, 4),
        (
            json!({"path": "link/", "depth": 1, "glob": "!*.ts"}),
            "link/.gitignore|link/deep/|link/dos.txt|link/nested/",
            1,
        ),
        (json!({"glob": "src/**/*.{rs,log}"}), "src/deep/made.rs|src/nested/c.log", 1),
        (json!({"glob": "*.rs", "include_ignored": true}), "src/deep/made.rs|src/made.rs", 1),
        (json!({"path": "build"}), "build/out", 1),
        (json!({"glob": "deep/"}), "src/deep/|src/deep/made.rs", 1),
        (json!({"glob": "!src"}), ".gitignore|binary|empty/|kept.log|link|pipe", 1),
    ] {
        let (lines, count) = all_pages(&mut mcp, "list_files", arguments);
        assert_eq!((&*lines.join("|"), count), (wanted, pages));
    }
    assert!(mcp.text("list_files", json!({"path": "empty"})).starts_with("[No files."));
    mcp.fails("list_files", json!({"path": "absent"}), "There is no ");
    mcp.fails("list_files", json!({"path": "binary"}), "not a folder");
    mcp.fails("list_files", json!({"glob": "[a"}), "cannot be read");
}

fn a_search_finds_lines_in_text_files(scratch: &Scratch) {
    let mut mcp = after(scratch, TREE);
    mcp.text("run_command", json!({"command": "grep() { touch ran; }; alias find=false"}));
    let everywhere = "kept.log:1:a Needle\nsrc/-a $(b):1:.ts:1:a Needle\nsrc/deep/made.rs:1:a Needle\n\
                      src/nested/c.log:1:a Needle\n";
    let second = "src/dos.txt:2:needle = f(2)\n";
    for (arguments, wanted) in [
        (json!({"pattern": "Needle"}), everywhere),
        (json!({"pattern": "f(2)", "literal": true}), second),
        (json!({"pattern": r"^NEEDLE\b.*\)$", "ignore_case": true}), second),
        (
            json!({"pattern": r"^(one|last)\b", "path": "src/dos.txt"}),
            "src/dos.txt:1:one\nsrc/dos.txt:3:last 42\n",
        ),
        (json!({"pattern": r"\d{2}|absent"}), "src/dos.txt:3:last 42\n"),
        (json!({"pattern": "(x)?a* N", "glob": "out", "include_ignored": true}), "build/out:1:a Needle\n"),
        (json!({"pattern": "absent"}), "[No matches. What git ignores is left out.]\n"),
    ] {
        assert_eq!(mcp.text("search_files", arguments), wanted);
    }
    mcp.fails("search_files", json!({"pattern": "f(2"}), "as a literal");
    mcp.fails("search_files", json!({"pattern": "one\nneedle"}), "one line at a time");
    mcp.fails("search_files", json!({"pattern": "a", "path": "pipe"}), "not a file");
}

fn a_search_is_bounded_and_goes_on_where_it_stopped(scratch: &Scratch) {
    let script = r#"seq 90000 >long; for n in $(seq 100 320); do echo 7 >"m$n"; done; echo 77777 >z
        { head -c 99999 /dev/zero | tr '\000' x; echo 'marked end'; } >wide
        head -c 10000001 /dev/zero | tr '\000' m >huge; echo marked >>huge"#;
    let mut mcp = after(scratch, script);
    // No word narrows this one down, so the sandbox's answers are cut too.
    let (lines, pages) =
        all_pages(&mut mcp, "search_files", json!({"pattern": r"^[7-8]{5}$", "limit": 20, "glob": "!huge"}));
    let sevens =
        (70000..90000).map(|n| n.to_string()).filter(|n| n.chars().all(|digit| "78".contains(digit)));
    let wanted: Vec<_> = sevens.map(|n| format!("long:{n}:{n}")).chain(["z:1:77777".into()]).collect();
    assert_eq!((lines, pages), (wanted, 2));
    let found = mcp.text("search_files", json!({"pattern": "marked"}));
    assert!(found.starts_with("wide:1:…x") && found.len() < 600, "{found}");
    assert!(found.ends_with("marked end\n[Left out, as unreadable or over 10 MB: huge]\n"), "{found}");
    let page = mcp.text("search_files", json!({"pattern": "1", "path": "long", "limit": 1_000_000}));
    assert!(page.len() < 51_000 && page.contains("Go on with cursor \"long:"));
}

fn a_search_shows_nothing_that_a_read_would_ask_about(scratch: &Scratch) {
    let script = "mkdir .ssh; echo canary | tee id_rsa .ssh/key .ssh/key.pub plain; ln -s .ssh keys; ln -s id_rsa soft";
    let mut mcp = after(scratch, script);
    mcp.fails("read_file", json!({"path": "id_rsa"}), "credentials");
    let withheld = "[Not searched, as reading them needs approval: .ssh/key, id_rsa]\n";
    let mut search = |path, pattern| mcp.text("search_files", json!({"path": path, "pattern": pattern}));
    assert_eq!(search(".", "canary"), format!(".ssh/key.pub:1:canary\nplain:1:canary\n{withheld}"));
    // What is said of them does not depend on what they hold.
    assert!(search(".", "absent").ends_with(withheld));
    assert!(search("keys", "canary").ends_with("approval: keys/key]\n"));
    for path in ["id_rsa", ".ssh"] {
        mcp.fails("search_files", json!({"path": path, "pattern": "canary"}), "credentials");
    }
    let approver = Approver::attach(scratch);
    let id = mcp.send(
        "tools/call",
        json!({"name": "search_files", "arguments": {"path": ".ssh", "pattern": "canary"}}),
    );
    approver.approve();
    assert_eq!(mcp.result(id)["content"][0]["text"], ".ssh/key:1:canary\n.ssh/key.pub:1:canary\n");
}

on!([local, jail, docker, busybox, noexec, noexec_busybox, ssh, singularity]:
    a_listing_is_in_order_and_leaves_out_what_git_ignores,
    a_search_finds_lines_in_text_files,
    a_search_is_bounded_and_goes_on_where_it_stopped,
    a_search_shows_nothing_that_a_read_would_ask_about,
);

#[test]
fn a_listing_agrees_with_git() {
    let scratch = local();
    let git = |arguments: &[&str]| Finished::of(scratch.program("git").args(arguments)).success().stdout;
    git(&["init", "-q"]);
    scratch.write(scratch.home().join(".config/git/ignore"), "*.swp\n");
    let rules = "\u{feff}/top\r\n# note\n\\#hash\n\\!bang\ndoc/*.md\n**/cache\nlogs/**\n!logs/keep\na/**/z\n*.[oa]\n\
                 [^a-w]y\nspace\\ \ntrail  \nfolder/\nq?\nst**ar\n\\[id\\]\n!kept.swp\n[broken\n";
    scratch.write(".gitignore", rules);
    scratch.write("a/.gitignore", "!*.o\n/own\n");
    let names = "top|#hash|!bang|doc/x.md|doc/sub/x.md|cache/x|logs/x|logs/keep|z|x.o|x.c|xy|ay|space |trail|folder/x|\
                 q1|q12|stellar|[id]|i|x.swp|kept.swp|own|# note|中.a";
    for folder in ["", "a/", "a/b/"] {
        names.split('|').for_each(|name| drop(scratch.write(format!("{folder}{name}"), "")));
    }
    scratch.write("c/folder", "");
    let mut mcp = Mcp::start(&scratch);
    for path in [".", "a/b"] {
        let listed = mcp.text("list_files", json!({"path": path}));
        let mut ours: Vec<_> = listed.lines().filter(|line| !line.ends_with('/')).collect();
        ours.sort();
        let theirs = git(&["ls-files", "-z", "--others", "--exclude-standard", path]);
        assert_eq!(ours, theirs.split_terminator('\0').collect::<Vec<_>>());
    }
}

#[test]
fn a_search_covers_a_tree_of_more_than_one_batch() {
    let scratch = local();
    let name = |number: usize| format!("{:03}/{:02}", number / 100, number % 100);
    (0..10_500).for_each(|number| drop(scratch.write(name(number), "text")));
    // These lie at both ends and around the seam.
    let marked: Vec<_> = [0].into_iter().chain(9890..9910).chain([10_499]).map(name).collect();
    marked.iter().for_each(|file| drop(scratch.write(file, "mark")));
    let (lines, _) = all_pages(&mut Mcp::start(&scratch), "search_files", json!({"pattern": "mark"}));
    assert_eq!(lines, marked.iter().map(|file| format!("{file}:1:mark")).collect::<Vec<_>>());
}
